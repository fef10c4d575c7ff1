"""Morphology on boolean masks."""

import cv2
import numpy as np


def disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def grow(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), disc(radius)).view(bool)


def erode(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), disc(radius)).view(bool)


def close(mask: np.ndarray, radius: int) -> np.ndarray:
    return erode(grow(mask, radius), radius)


def large_parts(mask: np.ndarray, min_pixels: float) -> np.ndarray:
    _, labels, parts, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return mask & (parts[:, cv2.CC_STAT_AREA] >= min_pixels)[labels]


def connected_to(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The parts of `mask` that hold a seed."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    return mask & (np.bincount(labels[seeds], minlength=count) > 0)[labels]
