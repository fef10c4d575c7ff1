"""A drawn frozen section with known contents, for the demo and as ground truth in tests."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gas_monai.geometry import WORKING_MPP, Region
from gas_monai.slides.colours import STAIN_MATRIX
from gas_monai.slides.writer import BLOCK_PX, writing

PHANTOM_NOTICE = "A synthetic test slide drawn by gas-monai. It shows no patient."
GLASS = (243, 242, 244)
_EOSIN = np.array([0.16, 0.90, 0.36], np.float32)


@dataclass(frozen=True)
class Phantom:
    """Pixels at 0.5 µm/px, and masks of what was drawn where."""

    pixels: np.ndarray
    tissue: np.ndarray
    nuclei: np.ndarray
    gaps: np.ndarray
    pen: np.ndarray
    blurred: Region

    def save(self, path: Path, mpp: float = WORKING_MPP, lossless: bool = False) -> Path:
        return save_slide(path, self.pixels, mpp, lossless)


def save_slide(path: Path, pixels: np.ndarray, mpp: float = WORKING_MPP, lossless: bool = False) -> Path:
    bounds = Region(0, 0, pixels.shape[1], pixels.shape[0])
    with writing(path, bounds, mpp, lossless, PHANTOM_NOTICE) as add:
        for block in bounds.split(BLOCK_PX):
            add(block, pixels[block.within(bounds)])
    return path


def draw_phantom(width: int = 3072, height: int = 2048, seed: int = 0) -> Phantom:
    rng = np.random.default_rng(seed)

    def noise(across: float, down: float | None = None) -> np.ndarray:
        coarse = rng.standard_normal((int(height / (down or across)) + 2, int(width / across) + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    y, x = (axis.astype(np.float32) for axis in np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j])  # type: ignore[misc]
    section = np.hypot((x + 0.12) / 0.76, y / 0.84) + 0.035 * noise(width / 12) < 1
    nests = cv2.GaussianBlur((noise(220) > 0.1).astype(np.float32), (0, 0), 3)
    nuclei = _draw_nuclei(section, nests, rng)
    gaps = section & ~nuclei & (noise(46, 11) + 0.5 * noise(300) > 1.5)
    solid = section & ~gaps

    stroma = 0.62 + 0.20 * noise(26, 3.5) + 0.07 * noise(2)
    cytoplasm = 0.50 + 0.08 * noise(5) + 0.07 * noise(2)
    eosin = np.maximum(stroma + nests * (cytoplasm - stroma), 0.05) * solid * np.where(nuclei, 0.55, 1)
    haematoxylin = (0.12 + 0.22 * nests) * solid + nuclei * (1.35 + 0.22 * noise(3) + 0.15 * noise(30))
    stains = cv2.GaussianBlur(np.dstack([haematoxylin, eosin]).astype(np.float32), (0, 0), 0.7)
    light = np.exp(-(stains @ np.stack([STAIN_MATRIX[0], _EOSIN]))) * np.array(GLASS, np.float32)

    pen = np.zeros((height, width), np.uint8)
    stroke = [
        (int(width * (0.93 + 0.02 * np.sin(t * 5))), int(height * (0.2 + 0.6 * t))) for t in np.linspace(0, 1, 30)
    ]
    cv2.polylines(pen, [np.array(stroke)], False, 1, max(width // 45, 8))
    light[pen > 0] = (35, 125, 95)

    bounds = Region(0, 0, width, height)
    blurred = Region(width // 3, height // 2, width // 6, height // 4)
    light[blurred.within(bounds)] = cv2.GaussianBlur(light[blurred.within(bounds)], (0, 0), 4)
    light += rng.standard_normal((height, width, 1), np.float32) * 0.6
    return Phantom(np.clip(light + 0.5, 0, 255).astype(np.uint8), section, nuclei, gaps, pen > 0, blurred)


def _draw_nuclei(section: np.ndarray, nests: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Round and crowded in the nests, spindled and sparse in the stroma."""
    canvas = np.zeros(section.shape, np.uint8)
    spacing = 24
    for cell in Region(0, 0, *section.shape[::-1]).split(spacing):
        x, y = cell.x + int(rng.integers(cell.width)), cell.y + int(rng.integers(cell.height))
        if not section[y, x]:
            continue
        if nests[y, x] > 0.5 and rng.random() < 0.85:
            axes = int(rng.integers(6, 10)), int(rng.integers(5, 8))
            cv2.ellipse(canvas, (x, y), axes, rng.uniform(0, 180), 0, 360, 1, -1)
        elif rng.random() < 0.16:
            cv2.ellipse(canvas, (x, y), (int(rng.integers(7, 13)), 3), rng.normal(0, 14), 0, 360, 1, -1)
    return (canvas > 0) & section
