"""Tests on paired measurements, with the patient as the unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gas_monai.stats.estimate import Estimate


@dataclass(frozen=True)
class PairedTest:
    """`difference` is second minus first. A p-value is None where there are too few pairs."""

    pairs: int
    first: float
    second: float
    difference: Estimate
    t_p: float | None
    wilcoxon_p: float | None


def mean_by(groups: Sequence[str] | np.ndarray, values: Sequence[float] | np.ndarray) -> np.ndarray:
    """The mean of each group, in the groups' sorted order."""
    index = np.unique(np.asarray(groups), return_inverse=True)[1]
    return np.bincount(index, np.asarray(values, float)) / np.bincount(index)


def paired_test(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> PairedTest:
    a, b = np.asarray(first, float), np.asarray(second, float)
    differences = np.round(b - a, 12)  # so that equal differences tie, as the signed-rank test assumes
    means, shift = (len(a), float(a.mean()), float(b.mean())), float(differences.mean())
    if len(a) < 2:
        return PairedTest(*means, Estimate(shift), None, None)
    if not differences.any():
        return PairedTest(*means, Estimate(0.0, 0.0, 0.0), 1.0, 1.0)
    wilcoxon_p = float(stats.wilcoxon(differences).pvalue)
    if not np.ptp(differences):
        return PairedTest(*means, Estimate(shift), None, wilcoxon_p)
    t_test = stats.ttest_rel(b, a)
    return PairedTest(
        *means, Estimate(shift, *map(float, t_test.confidence_interval())), float(t_test.pvalue), wilcoxon_p
    )


def proportion(successes: int, trials: int) -> tuple[Estimate, float | None]:
    """With its exact interval, and the two-sided p-value against one half."""
    if not trials:
        return Estimate(None), None
    test = stats.binomtest(successes, trials)
    return Estimate(successes / trials, *map(float, test.proportion_ci())), float(test.pvalue)
