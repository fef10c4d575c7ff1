"""Where to draw the line between two classes, and whether probabilities can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from gas_monai.stats.classification import Predictions
from gas_monai.stats.estimate import Estimate
from gas_monai.stats.intervals import share_interval

_SLIDES_A_BIN = 15
_MOST_BINS = 10


def best_threshold(predictions: Predictions) -> float:
    """The one with the highest sensitivity plus specificity (Youden), halfway between two slides' probabilities.

    Of equally good ones it is the nearest to one half, which is also the answer where the data cannot choose.
    """
    scores, is_positive = predictions.probabilities[:, 1], predictions.labels == 1
    if is_positive.all() or not is_positive.any():
        return 0.5
    levels = np.unique(scores)
    candidates = np.append((levels[:-1] + levels[1:]) / 2, 0.5)
    missed, cleared = (
        np.searchsorted(np.sort(scores[side]), candidates, "right") / side.sum() for side in (is_positive, ~is_positive)
    )
    return float(candidates[np.lexsort((np.abs(candidates - 0.5), np.round(missed - cleared, 12)))[0]])


@dataclass(frozen=True)
class Calibration:
    brier: float
    bins: list[tuple[float, Estimate]]  # mean probability, and how often it came true


def calibration(predictions: Predictions) -> Calibration:
    """Of the positive class, or with more classes of the likeliest one, in bins of about equal size."""
    truth = np.eye(predictions.probabilities.shape[1])[predictions.labels]
    squares = ((predictions.probabilities - truth) ** 2).sum(1).mean()
    if truth.shape[1] == 2:
        brier, chances, outcomes = squares / 2, predictions.probabilities[:, 1], truth[:, 1]
    else:
        brier, chances = squares, predictions.probabilities.max(1)
        outcomes = (predictions.probabilities.argmax(1) == predictions.labels).astype(float)
    count = int(np.clip(len(chances) // _SLIDES_A_BIN, 2, _MOST_BINS))
    places = np.searchsorted(np.quantile(chances, np.arange(1, count) / count), chances)  # equal chances stay together
    bins = []
    for members in (places == place for place in np.unique(places)):
        own, weights = predictions.subset(members), np.full(members.sum(), 1 / members.sum())
        observed = share_interval(own.by_patient(outcomes[members] * weights), own.by_patient(weights))
        bins.append((float(chances[members].mean()), observed))
    return Calibration(float(brier), bins)
