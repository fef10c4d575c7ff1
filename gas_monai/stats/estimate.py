"""A figure with its 95% interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """Any part is None where the data cannot give it."""

    value: float | None
    low: float | None = None
    high: float | None = None


def by_group(statistic: Callable[[np.ndarray], float], values: np.ndarray, groups: Sequence[str]) -> Estimate:
    """The interval is from resamples of whole groups, of which there must be three or more."""
    members = [values[np.array(groups) == group] for group in sorted(set(groups))]
    if len(members) < 3:
        return Estimate(float(statistic(values)))
    draws = np.random.default_rng(0).integers(len(members), size=(_RESAMPLES, len(members)))
    resampled = [statistic(np.concatenate([members[index] for index in draw])) for draw in draws]
    return Estimate(float(statistic(values)), *np.quantile(resampled, (0.025, 0.975)).tolist())
