"""How far a slide's tiles lie from those that a classifier was trained on."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

OUTSIDE = "outside this model's experience"
_DIRECTIONS = 32
_TILES_TO_FIT = 8000
_TILES_TO_JUDGE = 256
_LEAST_LIMIT = 1.5  # times the usual training slide's distance, since a few slides understate how much others vary


def evenly(features: np.ndarray, count: int) -> np.ndarray:
    return features[:: -(-len(features) // count)]


@dataclass(frozen=True)
class Experience:
    """A Gaussian over training tiles: their main directions of variation, and one variance for all others."""

    axes: np.ndarray  # rows: the mean, the deviation, and the directions
    variances: np.ndarray  # along each direction, and last across the rest
    limit: float = 1.0

    def strangeness(self, features: np.ndarray) -> float:
        """The median tile's Mahalanobis distance, as a share of the limit: above 1, the slide is outside."""
        centred = (evenly(features, _TILES_TO_JUDGE) - self.axes[0]) / self.axes[1]
        along = (centred @ self.axes[2:].T) ** 2
        across = np.maximum((centred**2).sum(1) - along.sum(1), 0)
        return float(np.median(np.sqrt(np.column_stack([along, across]) @ (1 / self.variances)))) / self.limit

    def for_card(self) -> dict[str, Any]:
        axes = base64.b64encode(self.axes.astype("<f4").tobytes()).decode()
        return {"limit": self.limit, "variances": self.variances.tolist(), "axes": axes}

    @classmethod
    def of_card(cls, card: Mapping[str, Any]) -> "Experience | None":
        if not (stored := card.get("experience")):
            return None
        axes = np.frombuffer(base64.b64decode(stored["axes"]), "<f4").reshape(len(stored["variances"]) + 1, -1)
        return cls(axes, np.array(stored["variances"]), stored["limit"])


def tiles_to_learn_from(bag_count: int) -> int:
    return int(np.clip(_TILES_TO_FIT // bag_count, 8, _TILES_TO_JUDGE))


def learn_experience(bags: Sequence[np.ndarray], patients: Sequence[str]) -> Experience:
    """The limit is what 99 training slides in 100 stay under, each judged by a fit to other patients."""
    thirds = np.unique(patients, return_inverse=True)[1] % 3
    distances = []
    for third in np.unique(thirds):
        others = _fitted([bag for bag, own in zip(bags, thirds, strict=True) if own != third] or bags)
        distances += [others.strangeness(bag) for bag, own in zip(bags, thirds, strict=True) if own == third]
    whole = _fitted(bags)
    limit = max(np.quantile(distances, 0.99), _LEAST_LIMIT * np.median(distances), 1.0)
    return Experience(whole.axes, whole.variances, float(limit))


def _fitted(bags: Sequence[np.ndarray]) -> Experience:
    from sklearn.utils.extmath import randomized_svd

    tiles = evenly(np.concatenate(bags), _TILES_TO_FIT)
    mean, deviation = tiles.mean(0), tiles.std(0)
    deviation = np.maximum(deviation, 0.1 * deviation.mean() + 1e-8)
    centred, width = (tiles - mean) / deviation, tiles.shape[1]
    count = max(min(_DIRECTIONS, len(tiles) // 8, width // 2), 1)
    _, lengths, directions = randomized_svd(centred, count, n_iter=3, random_state=0)
    along = lengths.astype(float) ** 2 / len(tiles)
    across = (float((centred**2).mean(0).sum()) - along.sum()) / max(width - count, 1)
    return Experience(np.vstack([mean, deviation, directions]), np.maximum([*along, across], 0.01))
