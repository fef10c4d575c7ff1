"""Sound sections that vary as real ones do, and the noise and optics that the simulated faults are drawn with.

Images are square, and RGB as float32 from 0 to 255 at 0.5 µm/px.
"""

import cv2
import numpy as np

Rng = np.random.Generator
GLASS = 243.0


def density_of(image: np.ndarray) -> np.ndarray:
    return -cv2.log(np.clip(image, 1, GLASS) / np.float32(GLASS))


def light_through(density: np.ndarray) -> np.ndarray:
    return np.float32(GLASS) * cv2.exp(-np.maximum(density, 0).astype(np.float32))


def as_bytes(image: np.ndarray) -> np.ndarray:
    return np.clip(image + 0.5, 0, 255).astype(np.uint8)


def blend(image: np.ndarray, other: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    return image + (other - image) * share[..., None].astype(np.float32)


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def noise(side: int, across: float, rng: Rng) -> np.ndarray:
    """Smooth noise of unit spread whose blobs are `across` px wide."""
    cells = int(1.5 * side / across) + 4
    angle = rng.uniform(0, np.pi)
    cos, sin = np.cos(angle) / across, np.sin(angle) / across
    to_cells = np.array([[cos, sin, 0], [-sin, cos, 0]])
    to_cells[:, 2] = cells / 2 - to_cells[:, :2].sum(1) * side / 2
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    field = cv2.warpAffine(rng.standard_normal((cells, cells), np.float32), to_cells, (side, side), flags=flags)
    return (field - field.mean()) / max(float(field.std()), 1e-6)


def some_area(side: int, rng: Rng, whole: float, least: float = 0.25) -> np.ndarray:
    """The whole tile with probability `whole`, else a soft-edged part from `least` to three quarters of it."""
    if rng.random() < whole:
        return np.ones((side, side), np.float32)
    field = noise(side, side * rng.uniform(0.5, 1.2), rng)
    level = float(np.quantile(field[::8, ::8], rng.uniform(0.25, 1 - least)))
    return np.clip((field - level) * rng.uniform(3, 30) + 0.5, 0, 1)


def section_area(side: int, rng: Rng, least: float) -> np.ndarray:
    """Where the tissue lies in a tile at the edge of a section, which is smooth or ragged."""
    field = noise(side, side * rng.uniform(0.5, 1.5), rng) + rng.uniform(0, 0.08) * noise(side, 18, rng)
    return field > np.quantile(field[::8, ::8], rng.uniform(0.1, 1 - least))


def with_solid_part(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Part of the tissue is more compact and stains a little more, as epithelium does beside stroma. It is no fold."""
    density = density_of(image)
    solid = np.maximum(density, cv2.GaussianBlur(density, (0, 0), rng.uniform(3, 9)) * rng.uniform(0.8, 1.1))
    solid = cv2.GaussianBlur(solid, (0, 0), rng.uniform(0.3, 1)) * rng.uniform(1, 1.35)
    field = noise(len(image), rng.uniform(120, 500), rng) + rng.uniform(0, 0.15) * noise(len(image), 25, rng)
    return blend(image, light_through(solid), np.clip(field * rng.uniform(2, 20) + 0.5, 0, 1))


def with_fat(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Clear, rounded cells of 30 to 90 µm with thin walls, packed or scattered. They are no ice gaps."""
    side, pitch = len(image), rng.uniform(60, 170)
    steps = np.arange(-1, side / pitch + 1)
    centres = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2) * pitch
    centres[:, 0] += centres[:, 1] // pitch % 2 * pitch / 2
    centres += rng.normal(0, 0.17 * pitch, centres.shape)
    y, x = np.mgrid[:side:2, :side:2].astype(np.float32)
    across, down = centres.T.astype(np.float32)[..., None, None]
    distances = np.hypot(x - across, y - down)
    nearest, second = np.partition(distances, 1, axis=0)[:2]
    is_fat = rng.random(len(centres)) < rng.choice([0.25, 0.6, 1])
    inside = (second - nearest > rng.uniform(2, 9)) & (nearest < pitch * rng.uniform(0.48, 0.7))
    cells = cv2.resize((inside & is_fat[distances.argmin(0)]).astype(np.float32), (side, side))
    return blend(image, GLASS, np.clip(4 * cv2.GaussianBlur(cells, (0, 0), 1.5) - 2, 0, 1))
