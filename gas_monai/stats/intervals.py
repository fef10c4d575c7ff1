"""Intervals and tests that stay true for a handful of patients, where resampling them shows no spread."""

import itertools

import numpy as np
from scipy import optimize, stats

from gas_monai.stats.estimate import Estimate

RESAMPLES = 2000
_Z = float(stats.norm.ppf(0.975))
_VALUES_AT_ONCE = 4_000_000


def share_interval(hits: np.ndarray, weights: np.ndarray) -> Estimate:
    """Clopper and Pearson's, at the sample size that the patients' spread is worth (Korn and Graubard).

    Each patient has a part of the share and a weight, and the weights add up to 1. One with many slides never counts
    as more than one, since so few patients could not show how alike their slides are.
    """
    share = float(np.clip(hits.sum(), 0, 1))
    size, variance = 1 / (weights**2).sum(), ((hits - share * weights) ** 2).sum()
    if variance > 1e-12:
        size = min(share * (1 - share) / variance, np.count_nonzero(weights))
    won, lost = share * size, (1 - share) * size
    low = stats.beta.ppf(0.025, won, lost + 1) if won > 1e-9 else 0.0
    return Estimate(share, float(low), float(stats.beta.ppf(0.975, won + 1, lost)) if lost > 1e-9 else 1.0)


def share_difference(gains: np.ndarray, weights: np.ndarray) -> Estimate:
    """Bonett and Price's: Wald's interval, after adding one patient who gains all and one who loses all."""
    difference, added = float(gains.sum()), 1 / np.count_nonzero(weights)
    centre = difference / (1 + 2 * added)
    squares = ((gains - centre * weights) ** 2).sum() + 2 * added**2 * (1 + centre**2)
    reach = _Z * squares**0.5 / (1 + 2 * added)
    return Estimate(difference, max(min(centre - reach, difference), -1.0), min(max(centre + reach, difference), 1.0))


def sign_flip_p(gains: np.ndarray, seed: int = 0) -> float:
    """Two-sided, for patients whose gains could as well have been losses. With one slide each it is McNemar's exact."""
    gains = gains[np.abs(gains) > 1e-12]
    if not len(gains):
        return 1.0
    if np.allclose(np.abs(gains), abs(gains[0])):
        return float(stats.binomtest(int((gains > 0).sum()), len(gains)).pvalue)
    return tail_p(float(gains.sum()), np.concatenate([(1 - 2 * part) @ gains for part in swaps(len(gains), seed)]))


def swaps(count: int, seed: int, width: int = 0) -> list[np.ndarray]:
    """Rows of 0 and 1: every one if they are few, else a sample. The first row is all 0. In parts, to bound memory."""
    if 2**count <= 2 * RESAMPLES:
        rows = np.array(list(itertools.product((0, 1), repeat=count)), np.int8)
    else:
        rows = np.random.default_rng(seed).integers(0, 2, (RESAMPLES + 1, count), np.int8)
        rows[0] = 0
    return np.array_split(rows, min(-(-len(rows) * max(width, count) // _VALUES_AT_ONCE), len(rows)))


def tail_p(observed: float, null: np.ndarray) -> float:
    """`null` includes what was observed."""
    return float((np.abs(null) >= abs(observed) - 1e-12).mean())


def auroc_interval(auroc: float, positives: int, negatives: int) -> tuple[float, float]:
    """Newcombe's: every true area that would make this one unsurprising, under Hanley and McNeil's variance."""
    others = (positives + negatives) / 2 - 1

    def excess(area: float) -> float:
        variance = area * (1 - area) * (1 + others * ((1 - area) / (2 - area) + area / (1 + area)))
        return (area - auroc) ** 2 - _Z**2 * variance / (positives * negatives)

    inside = float(np.clip(auroc, 1e-9, 1 - 1e-9))
    return (
        optimize.brentq(excess, 0, inside) if auroc > 1e-9 else 0.0,
        optimize.brentq(excess, inside, 1) if auroc < 1 - 1e-9 else 1.0,
    )


def difference_from_intervals(first: Estimate, second: Estimate, correlation: float) -> tuple[float, float]:
    """Newcombe's square-and-add, for second minus first."""
    (one, low1, high1), (two, low2, high2) = (np.array([e.value, e.low, e.high], float) for e in (first, second))
    down, up = (
        max(a**2 + b**2 - 2 * correlation * a * b, 0) ** 0.5
        for a, b in ((two - low2, high1 - one), (high2 - two, one - low1))
    )
    return max(float(two - one - down), -1.0), min(float(two - one + up), 1.0)
