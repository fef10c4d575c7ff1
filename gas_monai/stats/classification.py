"""Classifier metrics from probabilities, with intervals from resampling patients."""

from dataclasses import dataclass

import numpy as np

from gas_monai.stats.estimate import Estimate

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Predictions:
    """With two classes the second is the positive one; with more, metrics average over one class against the rest."""

    labels: np.ndarray  # (n,) class indices
    probabilities: np.ndarray  # (n, classes)
    patients: np.ndarray  # (n,)

    def subset(self, chosen: np.ndarray) -> "Predictions":
        return Predictions(self.labels[chosen], self.probabilities[chosen], self.patients[chosen])

    @property
    def scored_classes(self) -> range:
        count = self.probabilities.shape[1]
        return range(1, 2) if count == 2 else range(count)

    def confusion(self) -> np.ndarray:
        """Rows are true classes, columns predicted ones."""
        count = self.probabilities.shape[1]
        return np.bincount(self.labels * count + self.probabilities.argmax(1), minlength=count**2).reshape(count, count)

    def log_loss(self) -> float:
        return float(-np.log(np.maximum(self.probabilities[np.arange(len(self.labels)), self.labels], 1e-7)).mean())


def _weighted_auroc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(scores)
    ties = np.flatnonzero(np.diff(scores[order], prepend=-np.inf))
    positive, negative = (
        np.add.reduceat((weights * side)[:, order], ties, axis=1) for side in (is_positive, ~is_positive)
    )
    return (positive * (negative.cumsum(1) - negative / 2)).sum(1) / (positive.sum(1) * negative.sum(1))


def _metrics(predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
    """A value for each row of `weights`; NaN where that row lacks a class."""
    labels, predicted, classes = predictions.labels, predictions.probabilities.argmax(1), predictions.scored_classes

    def share(hits: np.ndarray, among: np.ndarray) -> np.ndarray:
        return (weights @ (hits & among)) / (weights @ among)

    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "auroc": np.mean(
                [_weighted_auroc(labels == c, predictions.probabilities[:, c], weights) for c in classes], 0
            ),
            "accuracy": share(predicted == labels, labels >= 0),
            "sensitivity": np.mean([share(predicted == c, labels == c) for c in classes], 0),
            "specificity": np.mean([share(predicted != c, labels != c) for c in classes], 0),
        }


def point_metrics(predictions: Predictions) -> dict[str, float]:
    return {
        name: float(value[0]) for name, value in _metrics(predictions, np.ones((1, len(predictions.labels)))).items()
    }


def _resampled(predictions: Predictions, seed: int) -> dict[str, np.ndarray]:
    """The same seed and patients give the same resamples, which is what pairs two classifiers."""
    patients, index = np.unique(predictions.patients, return_inverse=True)
    rng, step = np.random.default_rng(seed), max(_WEIGHTS_AT_ONCE // len(index), 1)
    parts = []
    for start in range(0, RESAMPLES, step):
        draws = rng.multinomial(len(patients), np.full(len(patients), 1 / len(patients)), min(step, RESAMPLES - start))
        parts.append(_metrics(predictions, draws[:, index].astype(float)))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _estimate(value: float, resampled: np.ndarray, patients: np.ndarray) -> Estimate:
    if np.isnan(value):
        return Estimate(None)
    if len(set(patients)) < 2:
        return Estimate(value)
    return Estimate(value, *np.nanpercentile(resampled, [2.5, 97.5]).tolist())


def estimate_metrics(predictions: Predictions, seed: int = 0) -> dict[str, Estimate]:
    resampled = _resampled(predictions, seed)
    return {name: _estimate(v, resampled[name], predictions.patients) for name, v in point_metrics(predictions).items()}


def compare_metrics(first: Predictions, second: Predictions, seed: int = 0) -> dict[str, tuple[Estimate, float | None]]:
    """Second minus first for the same slides, with the two-sided p-value of the paired bootstrap."""
    points, resampled = [point_metrics(p) for p in (first, second)], [_resampled(p, seed) for p in (first, second)]
    comparison: dict[str, tuple[Estimate, float | None]] = {}
    for name in points[0]:
        differences = resampled[1][name] - resampled[0][name]
        estimate = _estimate(points[1][name] - points[0][name], differences, first.patients)
        differences = differences[~np.isnan(differences)]
        tail = (min((differences <= 0).sum(), (differences >= 0).sum()) + 1) / (len(differences) + 1)
        comparison[name] = estimate, None if estimate.low is None else min(2 * float(tail), 1.0)
    return comparison
