"""A drawn section with no fault, and ways to spoil it that are not the simulator's."""

import cv2
import numpy as np

from gas_monai.geometry import Region
from tests.samples import tissue_field

ICY = Region(0, 0, 850, 1024)


def sound_section():
    """Six tiles."""
    return np.vstack([np.hstack([tissue_field(seed=3 * row + column) for column in range(3)]) for row in range(2)])


def icy(pixels, area=ICY):
    """Holes of about 10 µm take two fifths of the area."""
    pixels = pixels.copy()
    part = pixels[area.y : area.bottom, area.x : area.right]
    noise = np.random.default_rng(0).standard_normal(part.shape[:2])
    field = cv2.GaussianBlur(noise, (0, 0), 5) + 0.15 * cv2.GaussianBlur(noise, (0, 0), 1.5)
    part[field > np.quantile(field, 0.6)] = 243
    return pixels


def blurred(pixels):
    """In the first column of tiles."""
    pixels = pixels.copy()
    pixels[:, :512] = cv2.GaussianBlur(pixels[:, :512], (0, 0), 4)
    return pixels
