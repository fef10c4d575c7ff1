"""FID and KID between two sets of feature vectors, with intervals by patient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torchmetrics.image.fid import _compute_fid
from torchmetrics.image.kid import poly_kernel

from gas_monai.stats.estimate import Estimate

_JACKKNIFE_GROUPS = 10


@dataclass(frozen=True)
class FeatureSet:
    features: np.ndarray  # (crops, width)
    patients: np.ndarray  # (crops,)
    cohorts: np.ndarray  # (crops,)

    def of_cohort(self, cohort: str) -> "FeatureSet":
        chosen = self.cohorts == cohort
        return FeatureSet(self.features[chosen], self.patients[chosen], self.cohorts[chosen])


def kid(sample: FeatureSet, reference: FeatureSet) -> Estimate:
    """The unbiased estimate over all pairs, so no random subsets enter it."""
    a, b = torch.as_tensor(sample.features).double(), torch.as_tensor(reference.features).double()
    within_a, within_b, between = (
        poly_kernel(a, a).fill_diagonal_(0),
        poly_kernel(b, b).fill_diagonal_(0),
        poly_kernel(a, b),
    )

    def of(keep_a: torch.Tensor, keep_b: torch.Tensor) -> float:
        u, v = keep_a.double(), keep_b.double()
        m, n = u.sum(), v.sum()
        return float(
            u @ within_a @ u / (m * (m - 1)) + v @ within_b @ v / (n * (n - 1)) - 2 * u @ between @ v / (m * n)
        )

    return _jackknife(of, sample, reference)


def fid(sample: FeatureSet, reference: FeatureSet) -> Estimate:
    """Real for any n, but biased upwards for a small one: compare only at equal n."""
    pooled = torch.as_tensor(np.concatenate([sample.features, reference.features])).double()
    if len(pooled) < pooled.shape[1]:
        # Fewer crops than dimensions: the distance is the same within their span, and far quicker.
        pooled = torch.linalg.qr(pooled.T, mode="r").R.T
    a, b = pooled.split([len(sample.features), len(reference.features)])

    def of(keep_a: torch.Tensor, keep_b: torch.Tensor) -> float:
        x, y = a[keep_a], b[keep_b]
        return max(float(_compute_fid(x.mean(0), x.T.cov(), y.mean(0), y.T.cov())), 0.0)

    return _jackknife(of, sample, reference)


def _jackknife(
    statistic: Callable[[torch.Tensor, torch.Tensor], float], sample: FeatureSet, reference: FeatureSet
) -> Estimate:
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
