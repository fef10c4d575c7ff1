"""Whether a conversion kept what it must keep. Images are RGB bytes at 0.5 µm/px."""

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from gas_monai.stats.change import haematoxylin, structure_change

MAX_MEAN_AUROC_DROP = 0.003
MAX_AUROC_DROP = 0.015


def nucleus_auroc(rgb: np.ndarray, nuclei: np.ndarray) -> float:
    """How well the haematoxylin channel separates nuclear from other pixels."""
    return float(roc_auc_score(nuclei.ravel(), haematoxylin(rgb).ravel()))


def glass_change(before: np.ndarray, after: np.ndarray) -> float | None:
    """Mean absolute change in grey levels on bright areas at least 4.5 µm wide; None if there are hardly any."""
    glass = cv2.erode((before.min(axis=2) > 215).astype(np.uint8), np.ones((9, 9), np.uint8)) > 0
    return float(cv2.absdiff(before, after)[glass].mean()) if glass.sum() >= 100 else None


def checkerboard(before: np.ndarray, after: np.ndarray) -> float:
    """Standard deviation of the mean change across the 16 positions of a 4 × 4 cell, in the worst channel."""
    height, width = (side // 4 * 4 for side in before.shape[:2])
    change = after[:height, :width].astype(np.float32) - before[:height, :width]
    return float(change.reshape(-1, 4, width // 4, 4, 3).mean((0, 2), dtype=np.float64).std((0, 1)).max())


def measure_faithfulness(before: np.ndarray, after: np.ndarray, nuclei: np.ndarray | None) -> dict[str, float]:
    """Every measure that applies to this pair."""
    change = structure_change(before, after)
    measures = {
        "structure_change": change.score,
        "flagged": float(change.flagged),
        "checkerboard": checkerboard(before, after),
    }
    if (on_glass := glass_change(before, after)) is not None:
        measures["glass_change"] = on_glass
    if nuclei is not None and nuclei.any() and not nuclei.all():
        measures["nucleus_auroc"] = nucleus_auroc(after, nuclei)
        measures["nucleus_auroc_drop"] = nucleus_auroc(before, nuclei) - measures["nucleus_auroc"]
    return measures


def summarise_faithfulness(images: list[dict[str, float]]) -> dict[str, float]:
    """`<measure>_mean` and `<measure>_max` over the images that have the measure."""
    summary: dict[str, float] = {}
    for name in sorted({name for image in images for name in image}):
        values = [image[name] for image in images if name in image]
        summary |= {f"{name}_mean": float(np.mean(values)), f"{name}_max": float(np.max(values))}
    return summary


def unfaithfulness(summary: dict[str, float]) -> float:
    """The largest share of a limit that is used up: at most 1 is faithful."""
    limits = {
        "nucleus_auroc_drop_mean": MAX_MEAN_AUROC_DROP,
        "nucleus_auroc_drop_max": MAX_AUROC_DROP,
        "flagged_mean": 0.1,
        "checkerboard_max": 0.7,
        "glass_change_mean": 2.0,
    }
    return max(summary[name] / limit for name, limit in limits.items() if name in summary)
