"""Does the change map find a nucleus that was erased or pasted, and pass over a mere change of stain?"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.measure import Figure
from gas_monai.generation.stain_baseline import StainBaseline
from gas_monai.stats.change import FLAG_THRESHOLD, structure_change
from gas_monai.tables.manifest import Entry, read_manifest

_TRIALS_AN_IMAGE = 20
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def _restained(image: np.ndarray, others: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Another strength of each stain, another gamma for each channel, or another slide's colours."""
    kind, density = rng.integers(3), -np.log(np.maximum(image, 1) / 255)
    if kind == 2:
        return StainBaseline("reinhard", [others[rng.integers(len(others))]])(image)
    mix = (
        np.linalg.inv(_STAINS) @ np.diag(rng.uniform(0.6, 1.4, 3)) @ _STAINS
        if kind
        else np.diag(rng.uniform(0.85, 1.15, 3) * rng.uniform(0.7, 1.3))
    )
    return np.clip(255 * np.exp(-density @ mix), 0, 255).astype(np.uint8)


def _edited(image: np.ndarray, nuclei: np.ndarray, erase: bool, count: int, rng: np.random.Generator) -> np.ndarray:
    """Erases nuclei into the colour of the tissue around them, or copies them to where there was none."""
    _, labels, parts, _ = cv2.connectedComponentsWithStats(nuclei.astype(np.uint8))
    candidates = np.flatnonzero((parts[:, cv2.CC_STAT_AREA] >= 50) & (parts[:, cv2.CC_STAT_AREA] <= 600))
    room = cv2.distanceTransform((~nuclei).astype(np.uint8), cv2.DIST_L2, 3)[20:-20, 20:-20]
    free, edited = np.argwhere(room >= min(6, room.max())) + 20, image.copy()
    for label in rng.choice(candidates, count):
        nucleus = (labels == label).astype(np.uint8)
        if erase:
            around = (cv2.dilate(nucleus, np.ones((21, 21), np.uint8)) > 0) & ~nuclei
            edited[cv2.dilate(nucleus, np.ones((3, 3), np.uint8)) > 0] = np.median(image[around], axis=0)
        else:
            places = np.argwhere(nucleus)
            moved = np.clip(places - places.mean(0).astype(int) + rng.choice(free), 0, np.array(nuclei.shape) - 1)
            edited[*moved.T] = image[*places.T]
    return edited


def detection_auroc(entries: Sequence[Entry], count: int = 1) -> dict[str, dict[str, float]]:
    """`count` nuclei are edited in each trial, and every trial is restained as well."""
    rng, scores = np.random.default_rng(0), dict[str, list[float]](restained=[], erased=[], pasted=[])
    masked = [
        (np.array(Image.open(e.file)), np.array(Image.open(e.nuclei_mask).convert("L")) > 0)
        for e in entries
        if e.nuclei_mask
    ]
    for image, nuclei in masked:
        for _ in range(_TRIALS_AN_IMAGE):
            for edit, values in scores.items():
                edited = image if edit == "restained" else _edited(image, nuclei, edit == "erased", count, rng)
                change = structure_change(image, _restained(edited, [other for other, _ in masked], rng))
                values.append(max(change.added, change.lost))  # a weaker stain is rightly flagged, as fading
    negatives = scores["restained"]
    return {
        edit: {
            "auroc": float(roc_auc_score([0] * len(negatives) + [1] * len(values), negatives + values)),
            "flagged": float(np.mean(np.array(values) > FLAG_THRESHOLD)),
            "median": float(np.median(values)),
        }
        for edit, values in scores.items()
    }


def run(data: Path, _: Path) -> Iterator[Figure]:
    entries = [
        entry for entry in read_manifest(data / "tiles/tiles.csv") if (entry.domain, entry.split) == ("frozen", "test")
    ]
    for count in (1, 3):
        yield f"{count} nuclei edited", detection_auroc(entries, count)
