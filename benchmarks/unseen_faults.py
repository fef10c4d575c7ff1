"""The shipped quality model on test patients, with faults simulated by other means than those it trained on."""

import io
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageEnhance
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from benchmarks.measure import Figure
from gas_monai import api
from gas_monai.generation.crops import random_crop
from gas_monai.tables.manifest import read_manifest

Rng = np.random.Generator
_DRAWS_AN_IMAGE = 6


def _lens_or_motion_blur(tile: np.ndarray, rng: Rng) -> np.ndarray:
    kernel = np.zeros((33, 33), np.float32)
    if rng.random() < 0.7:
        cv2.circle(kernel, (16, 16), int(rng.integers(3, 10)), 1, -1)
    else:
        cv2.ellipse(kernel, (16, 16), (int(rng.integers(6, 15)), 1), rng.uniform(0, 180), 0, 360, 1, -1)
    return cv2.filter2D(tile, -1, kernel / kernel.sum())


def _pleat(tile: np.ndarray, rng: Rng) -> np.ndarray:
    """The tile's mirror image laid over it along a Bézier curve."""
    t, points = (
        np.linspace(0, 1, 40)[:, None],
        np.array([[0, rng.uniform(60, 450)], rng.uniform(100, 412, 2), [511, rng.uniform(60, 450)]]),
    )
    curve = (1 - t) ** 2 * points[0] + 2 * t * (1 - t) * points[1] + t**2 * points[2]
    band = cv2.polylines(
        np.zeros((512, 512), np.float32), [curve.astype(np.int32)], False, 1, int(rng.integers(35, 110))
    )
    share = cv2.blur(band, (7, 7))[..., None]
    return tile * (1 - share + share * 0.85 * tile[::-1, ::-1] / 255)


def _voronoi_cracks(tile: np.ndarray, rng: Rng) -> np.ndarray:
    """Clefts along the borders of Voronoi cells, or some of the cells cleared."""
    distance, (rows, columns) = ndimage.distance_transform_edt(
        rng.random((512, 512)) > rng.uniform(3, 12) * 1e-4, return_indices=True
    )
    cell = rows * 512 + columns
    if rng.random() < 0.5:
        gaps = ndimage.maximum_filter(cell, int(rng.integers(4, 8))) != ndimage.minimum_filter(cell, 3)
    else:
        gaps = (rng.random(512 * 512) < 0.45)[cell] & (distance < rng.uniform(10, 18))
    return np.where(gaps[..., None], 245, tile)


def _washed_out(tile: np.ndarray, rng: Rng) -> np.ndarray:
    """Photo-editing operations, in place of stain physics."""
    image = ImageEnhance.Color(Image.fromarray(tile)).enhance(rng.uniform(0.3, 0.8))
    gamma = rng.uniform(0.3, 0.55)
    return np.asarray(
        ImageEnhance.Contrast(image.point(lambda level: 255 * (level / 255) ** gamma)).enhance(rng.uniform(0.6, 1))
    )


def _as_jpeg(pixels: np.ndarray) -> np.ndarray:
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(content := io.BytesIO(), "JPEG", quality=85)
    return np.array(Image.open(content))


UNSEEN = {"focus": _lens_or_motion_blur, "folds": _pleat, "ice_crystals": _voronoi_cracks, "staining": _washed_out}


def run(data: Path, _: Path) -> Iterator[Figure]:
    rng, scorer = np.random.default_rng(0), api.load_scorer()
    images = [
        np.array(Image.open(entry.file)) for entry in read_manifest(data / "tiles/tiles.csv") if entry.split == "test"
    ]
    tiles = [random_crop(image, 512, rng) for image in images for _ in range(_DRAWS_AN_IMAGE)]
    sound, aurocs = scorer.score(map(_as_jpeg, tiles)), {}
    for criterion, fault in UNSEEN.items():
        faulty, column = scorer.score(_as_jpeg(fault(tile, rng)) for tile in tiles), scorer.columns.index(criterion)
        auroc = roc_auc_score([1] * len(tiles) + [0] * len(tiles), [*sound[:, column], *faulty[:, column]])
        aurocs[criterion] = {"auroc": auroc, "found": float((faulty[:, column] < 0.5).mean())}
    yield "other simulators, one fault against none", aurocs
