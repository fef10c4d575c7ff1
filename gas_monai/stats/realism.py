"""FID and KID between two sets of feature vectors, with intervals by patient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats

from gas_monai.stats.estimate import Estimate

_JACKKNIFE_GROUPS = 10
_HALVINGS = 100
# Of the crops that two masks keep.
Statistic = Callable[[torch.Tensor, torch.Tensor], float]


@dataclass(frozen=True)
class FeatureSet:
    features: np.ndarray  # (crops, width)
    patients: np.ndarray  # (crops,)
    cohorts: np.ndarray  # (crops,)

    def of_cohort(self, cohort: str) -> "FeatureSet":
        chosen = self.cohorts == cohort
        return FeatureSet(self.features[chosen], self.patients[chosen], self.cohorts[chosen])


def _kernel(a: FeatureSet, b: FeatureSet) -> torch.Tensor:
    x, y = torch.as_tensor(a.features).double(), torch.as_tensor(b.features).double()
    return (x @ y.T / x.shape[1] + 1) ** 3


def _kid_of_subsets(sample: FeatureSet, reference: FeatureSet) -> Statistic:
    """The unbiased estimate over all pairs, so no random subsets enter it."""
    within_a, within_b = (_kernel(features, features).fill_diagonal_(0) for features in (sample, reference))
    between = _kernel(sample, reference)

    def of(keep_a: torch.Tensor, keep_b: torch.Tensor) -> float:
        u, v = keep_a.double(), keep_b.double()
        m, n = u.sum(), v.sum()
        return float(
            u @ within_a @ u / (m * (m - 1)) + v @ within_b @ v / (n * (n - 1)) - 2 * u @ between @ v / (m * n)
        )

    return of


def kid(sample: FeatureSet, reference: FeatureSet) -> Estimate:
    return _jackknife(_kid_of_subsets(sample, reference), sample, reference)


def kid_ratio(sample: FeatureSet, original: FeatureSet, reference: FeatureSet) -> Estimate:
    """The KID of `sample` as a share of that of `original`, whose crops are the same; None unless that is above 0."""
    if (kid(original, reference).value or 0) <= 0:
        return Estimate(None)
    after, before = (_kid_of_subsets(features, reference) for features in (sample, original))
    return _jackknife(lambda *kept: after(*kept) / max(before(*kept), 1e-12), sample, reference)


def kid_between_halves(features: FeatureSet, unit: float | None = 1.0) -> Estimate:
    """The mean KID, in `unit`s, between random halves of the patients, and the range of 95% of the halvings."""
    patients, rng, of = np.unique(features.patients), np.random.default_rng(0), _kid_of_subsets(features, features)
    halves = (np.isin(features.patients, rng.permutation(patients)[::2]) for _ in range(_HALVINGS))
    values = [of(torch.as_tensor(half), torch.as_tensor(~half)) for half in halves if 1 < half.sum() < len(half) - 1]
    if not values or unit is None or unit <= 0:
        return Estimate(None)
    return Estimate(float(np.mean(values)) / unit, *(np.quantile(values, (0.025, 0.975)) / unit).tolist())


def fid(sample: FeatureSet, reference: FeatureSet) -> Estimate:
    """Real for any n, but biased upwards for a small one: compare only at equal n."""
    a, b = torch.as_tensor(sample.features).double(), torch.as_tensor(reference.features).double()

    def of(keep_a: torch.Tensor, keep_b: torch.Tensor) -> float:
        x, y = a[keep_a], b[keep_b]
        (shift_x, spread_x), (shift_y, spread_y) = (_mean_and_root_of_covariance(rows) for rows in (x, y))
        shared = torch.linalg.svdvals(spread_x @ spread_y.T).sum()
        spreads = spread_x.square().sum() + spread_y.square().sum()
        return max(float((shift_x - shift_y).square().sum() + spreads - 2 * shared), 0.0)

    return _jackknife(of, sample, reference)


def _mean_and_root_of_covariance(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The root R has RᵀR for covariance, and no more rows than there are crops, which keeps a small set quick."""
    return rows.mean(0), torch.linalg.qr(rows - rows.mean(0), mode="r").R / (len(rows) - 1) ** 0.5


def _jackknife(statistic: Statistic, sample: FeatureSet, reference: FeatureSet) -> Estimate:
    """Leaves out one group of patients at a time. A bootstrap would repeat crops, which inflates both distances."""
    sizes = [len(sample.patients), len(reference.patients)]
    if min(sizes) < 2:
        return Estimate(None)
    patients, index = np.unique(np.concatenate([sample.patients, reference.patients]), return_inverse=True)
    count = min(len(patients), _JACKKNIFE_GROUPS)
    groups = torch.as_tensor(index % count)
    value = statistic(*(groups >= 0).split(sizes))
    remainders = [(groups != group).split(sizes) for group in range(count)]
    if any(keep.sum() < 2 for remainder in remainders for keep in remainder):
        return Estimate(value)
    margin = float(stats.t.ppf(0.975, count - 1) * np.sqrt((count - 1) * np.var([statistic(*r) for r in remainders])))
    return Estimate(value, value - margin, value + margin)
