"""How well nuclei can be seen and found. A mask is 0 outside nuclei, and may give each nucleus a number."""

import cv2
import numpy as np
from scipy import ndimage

_RING = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))  # 4 px, or 2 µm
_PEAK_WINDOW = np.ones((7, 7), np.uint8)
_LEAST_PEAK = 0.3


def lightness(rgb: np.ndarray) -> np.ndarray:
    """CIE L*, from 0 to 100, of an image in grey levels."""
    return cv2.cvtColor(rgb.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[..., 0]


def is_numbered(mask: np.ndarray) -> bool:
    return bool((mask[mask > 0] != mask.max()).any())


def numbered(mask: np.ndarray) -> np.ndarray:
    """The nuclei as 1, 2, 3 and so on. In a mask of one value, those that touch count as one."""
    if not is_numbered(mask):
        return cv2.connectedComponents((mask > 0).view(np.uint8), connectivity=4)[1]
    return np.searchsorted(np.union1d(mask, 0), mask).astype(np.int32)


def nucleus_contrasts(images: list[np.ndarray], mask: np.ndarray) -> np.ndarray:
    """(images, nuclei): the L* by which each nucleus is darker than what lies within 4 px and is not nucleus."""
    nuclei, levels = np.pad(numbered(mask), 4, constant_values=-1), np.stack([lightness(image) for image in images])
    levels, contrasts = np.pad(levels, ((0, 0), (4, 4), (4, 4))), []
    for number, box in enumerate(ndimage.find_objects(np.maximum(nuclei, 0)), 1):
        rows, columns = (slice(side.start - 4, side.stop + 4) for side in box)
        inside = nuclei[rows, columns] == number
        ring = cv2.dilate(inside.view(np.uint8), _RING).view(bool) & (nuclei[rows, columns] == 0)
        if ring.any():
            patch = levels[:, rows, columns]
            contrasts.append(patch[:, ring].mean(1) - patch[:, inside].mean(1))
    return np.reshape(contrasts, (-1, len(images))).T


def centre_map(mask: np.ndarray, sigma: float = 2.5) -> np.ndarray:
    """A bump of height 1 on the centre of each nucleus."""
    nuclei = numbered(mask)
    is_centre = np.zeros(mask.shape, bool)
    for y, x in ndimage.center_of_mass(nuclei > 0, nuclei, range(1, nuclei.max() + 1)):
        is_centre[round(y), round(x)] = True
    distance = cv2.distanceTransform((~is_centre).view(np.uint8), cv2.DIST_L2, 5)
    return np.exp(-np.square(np.minimum(distance, 8 * sigma)) / (2 * sigma**2))


def peaks(centres: np.ndarray) -> np.ndarray:
    """True on each nucleus that a detector's map of centres shows."""
    smooth = cv2.GaussianBlur(centres, (0, 0), 1)
    return (smooth == cv2.dilate(smooth, _PEAK_WINDOW)) & (smooth > _LEAST_PEAK)


def detection_f1(centres: np.ndarray, mask: np.ndarray) -> float:
    """F1 of the peaks of a detector's map of centres. The first peak in a drawn nucleus is a hit, and no other."""
    nuclei = numbered(mask)
    found = nuclei[peaks(centres)]
    return 2 * np.count_nonzero(np.unique(found)) / max(len(found) + int(nuclei.max()), 1)
