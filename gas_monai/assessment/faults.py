"""Simulated folds, bad stains and defocus. Each gives the image and the share of each pixel that it struck.

Ice crystals come from the freezing simulator that Generation trains with.
"""

import cv2
import numpy as np

from gas_monai.assessment.sections import Rng, blend, density_of, light_through, log_uniform, noise, some_area
from gas_monai.slides.colours import STAIN_MATRIX

Struck = tuple[np.ndarray, np.ndarray]


def defocus(image: np.ndarray, rng: Rng) -> Struck:
    sigma, kind = log_uniform(rng, 1.5, 7), rng.integers(4)
    if kind == 0:
        blurred = cv2.GaussianBlur(image, (0, 0), sigma)
    elif kind == 1:
        blurred = cv2.GaussianBlur(image, (0, 0), sigma * rng.uniform(0.7, 1), sigmaY=sigma * rng.uniform(1, 1.4))
    elif kind == 2:
        blurred = cv2.blur(image, (round(3.4 * sigma),) * 2)
    else:  # a thick section: little in focus, over a haze
        blurred = 0.6 * cv2.GaussianBlur(image, (0, 0), sigma) + 0.4 * cv2.GaussianBlur(image, (0, 0), 2 * sigma)
    area = some_area(len(image), rng, whole=0.55)
    return blend(image, blurred, area), area


def fold(image: np.ndarray, section: np.ndarray, rng: Rng) -> Struck:
    """Bands where the section lies on itself, so that optical densities add. `image` still has tissue everywhere."""
    side, density = len(image), density_of(image)
    single, folded = density, np.zeros((side, side), np.float32)
    for _ in range(rng.choice([1, 1, 1, 2])):
        band = _rim(section, rng) if not section.all() and rng.random() < 0.75 else _pleat(section, rng)
        layers = [
            np.roll(single[:: rng.choice([-1, 1])], rng.integers(-70, 70, 2).tolist(), (0, 1))
            for _ in range(rng.choice([1, 2, 2, 3]))
        ]
        # Layers lie out of focus and scatter light, so a fold has less pattern than their sum would.
        extra, haze = cv2.GaussianBlur(sum(layers), (0, 0), log_uniform(rng, 0.3, 2.5)), rng.uniform(0, 0.4)
        extra = (extra * (1 - haze) + cv2.blur(extra, (41, 41)) * haze) * rng.uniform(0.85, 1.2)
        density, folded = density + extra / (1 + extra / 5) * band[..., None], np.maximum(folded, band)
    if rng.random() < 0.4:
        density = blend(density, cv2.GaussianBlur(density, (0, 0), rng.uniform(0.7, 2)), folded)
    light = light_through(density)
    return blend(light, light.mean((0, 1)), folded * rng.uniform(0, 0.12)), folded * section


def _pleat(section: np.ndarray, rng: Rng) -> np.ndarray:
    side = len(section)
    y, x = np.mgrid[:side, :side].astype(np.float32)
    angle, (centre_y, centre_x) = rng.uniform(0, np.pi), rng.choice(np.argwhere(section[::8, ::8]) * 8).tolist()
    across = (x - centre_x) * float(np.cos(angle)) + (y - centre_y) * float(np.sin(angle))
    across += noise(side, rng.uniform(150, 500), rng) * rng.uniform(0, 25)
    width = log_uniform(rng, 14, 260) * (1 + rng.uniform(0, 0.25) * noise(side, 250, rng))
    band = np.clip((width - np.abs(across + _fraying(side, rng))) / log_uniform(rng, 2, 35) + 0.3, 0, 1)
    if rng.random() < 0.2:
        band *= np.clip((rng.uniform(100, 300) - np.hypot(x - centre_x, y - centre_y)) / 15, 0, 1)
    return band


def _rim(section: np.ndarray, rng: Rng) -> np.ndarray:
    """The edge of the section, turned over."""
    depth = cv2.distanceTransform(section.view(np.uint8), cv2.DIST_L2, 3)
    width = log_uniform(rng, 22, 240) * (1 + rng.uniform(0.1, 0.5) * noise(len(section), 300, rng))
    return np.clip((width - depth + _fraying(len(section), rng)) / log_uniform(rng, 2, 25) + 0.3, 0, 1)


def _fraying(side: int, rng: Rng) -> np.ndarray:
    """How far, in px, cells push a fold's edge in and out."""
    return noise(side, rng.uniform(10, 30), rng) * rng.uniform(0, 7)


def poor_staining(image: np.ndarray, sound: np.ndarray, rng: Rng) -> Struck:
    """Too pale, too dark, one stain missing, or grey. `sound` is the image in a good stain, which faults start from."""
    density, kind = density_of(sound), rng.choice(6, p=[0.27, 0.11, 0.18, 0.18, 0.12, 0.14])
    if kind == 4:
        faulty = sound + (rng.uniform(215, 250) - sound) * rng.uniform(0.65, 0.85)
    elif kind == 5:
        grey = density.mean(2, keepdims=True)
        hue = rng.uniform(0.93, 1.07, 3).astype(np.float32)
        faulty = light_through((grey + (density - grey) * rng.uniform(0, 0.3)) * rng.uniform(0.45, 1.1) * hue)
    else:
        pale, dark, weak, fair = (rng.uniform(*ends) for ends in ((0.12, 0.32), (3.6, 5), (0, 0.15), (0.6, 1.3)))
        strengths = [(pale, pale * rng.uniform(0.7, 1.2)), (dark, dark * rng.uniform(0.8, 1.2)), (weak, fair)]
        haematoxylin, eosin = [*strengths, (fair, weak)][kind]
        gains = np.diag([haematoxylin, eosin, rng.uniform(min(haematoxylin, eosin), (haematoxylin + eosin) / 2)])
        faulty = light_through(cv2.transform(density, (np.linalg.inv(STAIN_MATRIX) @ gains @ STAIN_MATRIX).T))
    area = some_area(len(image), rng, whole=0.8)
    return blend(image, faulty, area), area
