"""Simulated faults of varied kind and strength, for training a quality model where no labels exist.

Each function takes RGB as float32 from 0 to 255, at 0.5 µm/px.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from gas_monai.slides.colours import STAIN_MATRIX

Rng = np.random.Generator
_WHITE = 243.0


def _density(image: np.ndarray) -> np.ndarray:
    return -cv2.log(np.clip(image, 1, _WHITE) / np.float32(_WHITE))


def _light(density: np.ndarray) -> np.ndarray:
    return np.float32(_WHITE) * cv2.exp(-np.maximum(density, 0).astype(np.float32))


def _blend(image: np.ndarray, other: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    return image + (other - image) * share[..., None].astype(np.float32)


def _noise(side: int, across: float, rng: Rng, stretch: float = 1.0, angle: float = 0.0) -> np.ndarray:
    """Smooth noise of unit spread whose blobs are `across` px wide and `stretch` times as long."""
    cells = int(1.5 * side / across) + 4
    cos, sin = np.cos(angle) / across, np.sin(angle) / across
    to_cells = np.array([[cos / stretch, sin / stretch, 0], [-sin, cos, 0]])
    to_cells[:, 2] = cells / 2 - to_cells[:, :2].sum(1) * side / 2
    field = cv2.warpAffine(
        rng.standard_normal((cells, cells), np.float32),
        to_cells,
        (side, side),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
    )
    return (field - field.mean()) / max(float(field.std()), 1e-6)


def _area(side: int, rng: Rng, whole: float, least: float = 0.25) -> np.ndarray:
    """The whole tile with probability `whole`, else a soft-edged part from `least` to three quarters of it."""
    if rng.random() < whole:
        return np.ones((side, side), np.float32)
    field = _noise(side, side * rng.uniform(0.5, 1.2), rng)
    return np.clip(
        (field - float(np.quantile(field[::8, ::8], rng.uniform(0.25, 1 - least)))) * rng.uniform(3, 30) + 0.5, 0, 1
    )


def defocus(image: np.ndarray, rng: Rng) -> np.ndarray:
    sigma = float(np.exp(rng.uniform(np.log(1.3), np.log(7))))
    kind = rng.integers(4)
    if kind == 0:
        blurred = cv2.GaussianBlur(image, (0, 0), sigma)
    elif kind == 1:
        blurred = cv2.GaussianBlur(image, (0, 0), sigma * rng.uniform(0.6, 1), sigmaY=sigma * rng.uniform(1, 1.4))
    elif kind == 2:
        blurred = cv2.blur(image, (round(3.4 * sigma),) * 2)
    else:  # a thick section: little in focus, over a haze
        blurred = 0.6 * cv2.GaussianBlur(image, (0, 0), sigma) + 0.4 * cv2.GaussianBlur(image, (0, 0), 2 * sigma)
    return _blend(image, blurred, _area(len(image), rng, whole=0.7))


def folds(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Bands where the section lies on itself, so that optical densities add."""
    side, density = len(image), _density(image)
    y, x = np.mgrid[:side, :side].astype(np.float32)
    stained = np.argwhere(density[::8, ::8, 1] >= np.median(density[::8, ::8, 1])) * 8
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        angle, (centre_y, centre_x) = rng.uniform(0, np.pi), stained[rng.integers(len(stained))]
        across = (x - centre_x) * np.cos(angle) + (y - centre_y) * np.sin(angle)
        across += _noise(side, rng.uniform(120, 500), rng) * rng.uniform(0, 25)
        width = np.exp(rng.uniform(np.log(10), np.log(85))) * (1 + rng.uniform(0, 0.3) * _noise(side, 200, rng))
        band = np.clip((width - np.abs(across)) / rng.uniform(1, 8), 0, 1)
        if rng.random() < 0.25:
            band *= np.clip((rng.uniform(130, 300) - np.hypot(x - centre_x, y - centre_y)) / 15, 0, 1)
        layers = [
            np.roll(density, rng.integers(-70, 70, 2) * rng.choice([0, 1, 1, 1]), (0, 1))
            for _ in range(rng.integers(1, 3))
        ]
        extra = cv2.GaussianBlur(sum(layers), (0, 0), rng.uniform(0.3, 3)) * rng.uniform(0.65, 1.2)
        extra += cv2.blur(density, (41, 41)) * rng.uniform(0, 0.5)
        density = density + extra * band[..., None].astype(np.float32)
    return _light(density)


def ice_crystals(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Many clear holes or clefts, sometimes with the tissue pressed together around them."""
    side, share = len(image), rng.uniform(0.07, 0.4)
    angle, kind = rng.uniform(0, np.pi), rng.integers(3)
    if kind == 0:
        field = _noise(side, rng.uniform(7, 30), rng, rng.uniform(1, 6), angle) + rng.uniform(0, 0.25) * _noise(
            side, 5, rng
        )
        holes = field > np.quantile(field[::4, ::4], 1 - share)
    else:
        canvas, width, stretch = np.zeros((side, side), np.uint8), rng.uniform(2.5, 14), rng.uniform(1, 7)
        scatter = rng.choice([0.1, 0.4, 3])
        for _ in range(min(int(share * side**2 / (np.pi * width**2 * stretch)) + 6, 900)):
            size, turn = width * rng.uniform(0.5, 1.5), angle + scatter * rng.standard_normal()
            around = np.linspace(0, 2 * np.pi, 20 if kind == 1 else rng.integers(4, 8), endpoint=False)
            outline = (
                size
                * (stretch * np.cos(around) + 1j * np.sin(around))
                * (1 if kind == 1 else rng.uniform(0.8, 1.4, len(around)))
            )
            points = outline * np.exp(1j * turn) + complex(*rng.uniform(0, side, 2))
            cv2.fillPoly(canvas, [np.stack([points.real, points.imag], 1).round().astype(np.int32)], 1)
        holes = canvas > 0
    gaps = cv2.GaussianBlur(
        holes * (_area(side, rng, whole=0.7) > 0.5).astype(np.float32), (0, 0), rng.uniform(0.4, 1.8)
    )
    if rng.random() < 0.5:
        image = _light(_density(image) * (1 + rng.uniform(0.2, 1) * cv2.GaussianBlur(gaps, (0, 0), 4))[..., None])
    return _blend(image, rng.uniform(232, 252), gaps * rng.uniform(0.88, 1))


def poor_staining(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Too pale, too dark, one stain missing, or muddy."""
    density, kind = _density(image), rng.choice(6, p=[0.27, 0.13, 0.18, 0.18, 0.12, 0.12])
    if kind == 4:
        faulty = _light(density) + (rng.uniform(215, 250) - _light(density)) * rng.uniform(0.45, 0.8)
    elif kind == 5:
        grey = density.mean(2, keepdims=True)
        faulty = _light(
            (grey + (density - grey) * rng.uniform(0, 0.35)) * rng.uniform(0.45, 1) * rng.uniform(0.9, 1.1, 3)
        )
    else:
        pale, dark, weak, fair = (
            rng.uniform(0.15, 0.5),
            rng.uniform(1.9, 3),
            rng.uniform(0.05, 0.35),
            rng.uniform(0.6, 1.3),
        )
        haematoxylin, eosin = [
            (pale, pale * rng.uniform(0.7, 1.2)),
            (dark, dark * rng.uniform(0.7, 1.2)),
            (weak, fair),
            (fair, weak),
        ][kind]
        gains = np.diag(
            [haematoxylin, eosin, min(haematoxylin, eosin) if rng.random() < 0.5 else (haematoxylin + eosin) / 2]
        )
        faulty = _light(cv2.transform(density, (np.linalg.inv(STAIN_MATRIX) @ gains @ STAIN_MATRIX).T))
    return _blend(image, faulty, _area(len(image), rng, whole=0.85))


# In the order in which they happen to a section.
FAULTS: dict[str, Callable[[np.ndarray, Rng], np.ndarray]] = {
    "ice_crystals": ice_crystals,
    "folds": folds,
    "staining": poor_staining,
    "focus": defocus,
}


@dataclass(frozen=True)
class FaultSimulator:
    """Each fault strikes a tile with `fault_chance`. The other chances are of traits that are no fault."""

    fault_chance: float = 0.27
    zoom: tuple[float, float] = (0.8, 1.15)
    stain_chance: float = 0.6
    edge_chance: float = 0.25
    softness_chance: float = 0.3
    tint_chance: float = 0.3
    jpeg_chance: float = 0.5

    def __call__(self, tile: np.ndarray, is_faulty: np.ndarray, rng: Rng) -> np.ndarray:
        """A square tile of RGB bytes with the faults that `is_faulty` picks, in the order of FAULTS."""
        image = tile.astype(np.float32)
        strength = np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.04, 3)).astype(np.float32)
        if rng.random() < self.stain_chance:
            image = _light(_density(image) * strength)
        if rng.random() < self.edge_chance:
            least = 0.25 if is_faulty.any() else 0.02
            image = _blend(image, rng.uniform(232, 250), _area(len(image), rng, 0, least=least) < 0.5)
        for fault, applies in zip(FAULTS.values(), is_faulty, strict=True):
            image = fault(image, rng).astype(np.float32) if applies else image
        if rng.random() < self.softness_chance:
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 0.7))
        if rng.random() < self.tint_chance:
            image = image * rng.uniform(0.95, 1.03, 3).astype(np.float32)
        pixels = np.clip(image + 0.5, 0, 255).astype(np.uint8)
        if rng.random() < self.jpeg_chance:
            stored = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))])[1]
            pixels = cv2.imdecode(stored, cv2.IMREAD_COLOR)
        return pixels
