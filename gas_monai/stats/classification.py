"""Classifier metrics from probabilities, with the patient as the unit of every interval and test."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from gas_monai.stats.estimate import Estimate
from gas_monai.stats.intervals import (
    RESAMPLES,
    auroc_interval,
    difference_from_intervals,
    share_difference,
    share_interval,
    sign_flip_p,
    swaps,
    tail_p,
)

_WEIGHTS_AT_ONCE = 4_000_000
_ENOUGH_TO_RESAMPLE = 30  # patients of each class


@dataclass(frozen=True)
class Predictions:
    """With two classes the second is the positive one; with more, metrics average over one class against the rest."""

    labels: np.ndarray  # (n,) class indices
    probabilities: np.ndarray  # (n, classes)
    patients: np.ndarray  # (n,)
    decisions: np.ndarray | None = None  # (n,) class indices, where they are not simply the likeliest

    def subset(self, chosen: np.ndarray) -> "Predictions":
        return Predictions(self.labels[chosen], self.probabilities[chosen], self.patients[chosen], self.decided[chosen])

    @property
    def decided(self) -> np.ndarray:
        return self.probabilities.argmax(1) if self.decisions is None else self.decisions

    @property
    def scored_classes(self) -> range:
        count = self.probabilities.shape[1]
        return range(1, 2) if count == 2 else range(count)

    def confusion(self) -> np.ndarray:
        """Rows are true classes, columns predicted ones."""
        count = self.probabilities.shape[1]
        return np.bincount(self.labels * count + self.decided, minlength=count**2).reshape(count, count)

    def log_loss(self) -> float:
        return float(-np.log(np.maximum(self.probabilities[np.arange(len(self.labels)), self.labels], 1e-7)).mean())

    def by_patient(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(np.unique(self.patients, return_inverse=True)[1], values)


def _auroc(labels: np.ndarray, scores: np.ndarray, classes: range, weights: np.ndarray) -> np.ndarray:
    """A value for each row of `weights`; NaN where that row lacks a class."""
    areas = []
    for index in classes:
        order = np.argsort(scores[:, index])
        ties = np.flatnonzero(np.diff(scores[order, index], prepend=-np.inf))
        positive, negative = (
            np.add.reduceat((weights * side)[:, order], ties, axis=1) for side in (labels == index, labels != index)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            areas.append((positive * (negative.cumsum(1) - negative / 2)).sum(1) / (positive.sum(1) * negative.sum(1)))
    return np.mean(areas, 0)


def weighted_auroc(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    return _auroc(predictions.labels, predictions.probabilities, predictions.scored_classes, weights)


def _shares(predictions: Predictions) -> dict[str, np.ndarray]:
    """For each metric that is a share: what each slide adds to it, and the most that it could. NaN without a class."""
    labels, decided, classes = predictions.labels, predictions.decided, predictions.scored_classes

    def share(hits: np.ndarray, among: np.ndarray) -> np.ndarray:
        return np.stack([hits & among, among]) / (among.sum() or np.nan)

    return {
        "accuracy": share(decided == labels, labels >= 0),
        "sensitivity": np.mean([share(decided == c, labels == c) for c in classes], 0),
        "specificity": np.mean([share(decided != c, labels != c) for c in classes], 0),
    }


def point_metrics(predictions: Predictions) -> dict[str, float]:
    auroc = float(weighted_auroc(predictions, np.ones((1, len(predictions.labels))))[0])
    return {"auroc": auroc, **{name: round(float(hits.sum()), 12) for name, (hits, _) in _shares(predictions).items()}}


def _resampled_auroc(predictions: Predictions, seed: int) -> np.ndarray:
    """The same seed and patients give the same resamples, which is what pairs two classifiers."""
    patients, index = np.unique(predictions.patients, return_inverse=True)
    rng, step = np.random.default_rng(seed), max(_WEIGHTS_AT_ONCE // len(index), 1)
    parts = []
    for start in range(0, RESAMPLES, step):
        draws = rng.multinomial(len(patients), np.full(len(patients), 1 / len(patients)), min(step, RESAMPLES - start))
        parts.append(weighted_auroc(predictions, draws[:, index].astype(float)))
    values = np.concatenate(parts)
    return values[~np.isnan(values)]


def _patients_a_side(predictions: Predictions) -> tuple[int, int]:
    """Those with and without the rarest scored class."""
    sides = [(predictions.labels == c, predictions.labels != c) for c in predictions.scored_classes]
    counts = [(len(set(predictions.patients[one])), len(set(predictions.patients[rest]))) for one, rest in sides]
    return min(counts, key=min)


def _is_too_few(predictions: Predictions, *resampled: np.ndarray) -> bool:
    return min(_patients_a_side(predictions)) < _ENOUGH_TO_RESAMPLE or not all(map(np.ptp, resampled))


def _widest(value: float, resampled: np.ndarray, *others: tuple[float, float]) -> Estimate:
    lows, highs = zip(np.percentile(resampled, [2.5, 97.5]).tolist(), *others, strict=True)
    return Estimate(value, min(lows), max(highs))


def _estimate_auroc(predictions: Predictions, value: float, resampled: np.ndarray) -> Estimate:
    exact = [auroc_interval(value, *_patients_a_side(predictions))] if _is_too_few(predictions, resampled) else []
    return _widest(value, resampled, *exact)


def estimate_metrics(predictions: Predictions, seed: int = 0) -> dict[str, Estimate]:
    points = point_metrics(predictions)
    estimates = {name: Estimate(None if np.isnan(value) else value) for name, value in points.items()}
    if len(set(predictions.patients)) < 2:
        return estimates
    if estimates["auroc"].value is not None:
        estimates["auroc"] = _estimate_auroc(predictions, points["auroc"], _resampled_auroc(predictions, seed))
    for name, parts in _shares(predictions).items():
        if estimates[name].value is not None:
            estimates[name] = replace(share_interval(*map(predictions.by_patient, parts)), value=points[name])
    return estimates


def compare_metrics(first: Predictions, second: Predictions, seed: int = 0) -> dict[str, tuple[Estimate, float | None]]:
    """Second minus first for the same slides, with the two-sided p-value of swapping the two within patients."""
    before, after = point_metrics(first), point_metrics(second)
    changes = {name: after[name] - before[name] for name in before}
    comparison: dict[str, tuple[Estimate, float | None]] = {
        name: (Estimate(None if np.isnan(change) else change), None) for name, change in changes.items()
    }
    if len(set(first.patients)) < 2:
        return comparison
    if not np.isnan(changes["auroc"]):
        values = before["auroc"], after["auroc"]
        comparison["auroc"] = _auroc_change(first, second, values, seed), _auroc_p(first, second, seed)
    for (name, (hits, weights)), (new_hits, _) in zip(_shares(first).items(), _shares(second).values(), strict=True):
        if not np.isnan(changes[name]):
            gains = first.by_patient(new_hits - hits)
            change = replace(share_difference(gains, first.by_patient(weights)), value=changes[name])
            comparison[name] = change, sign_flip_p(gains, seed)
    return comparison


def _auroc_change(first: Predictions, second: Predictions, values: tuple[float, float], seed: int) -> Estimate:
    one, two = _resampled_auroc(first, seed), _resampled_auroc(second, seed)
    exact = []
    if _is_too_few(first, one, two):
        correlation = float(np.corrcoef(one, two)[0, 1]) if np.ptp(one) > 1e-9 and np.ptp(two) > 1e-9 else 0.0
        own = _estimate_auroc(first, values[0], one), _estimate_auroc(second, values[1], two)
        exact = [difference_from_intervals(*own, correlation)]
    return _widest(values[1] - values[0], two - one, *exact)


def _auroc_p(first: Predictions, second: Predictions, seed: int) -> float:
    """On ranks, so that two classifiers' scores are on one scale when they are swapped."""
    patients, index = np.unique(first.patients, return_inverse=True)
    ranks = np.concatenate([rankdata(own.probabilities, axis=0) for own in (first, second)])
    labels, null = np.tile(first.labels, 2), []
    for part in swaps(len(patients), seed, len(labels)):
        as_second = np.hstack([part[:, index], 1 - part[:, index]]).astype(float)
        one, two = (_auroc(labels, ranks, first.scored_classes, weights) for weights in (1 - as_second, as_second))
        null.append(two - one)
    return tail_p(float(null[0][0]), np.concatenate(null))
