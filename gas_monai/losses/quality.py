"""Cross-entropy over several criteria, some of whose labels are missing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gas_monai.errors import GasError


class CriteriaLoss(nn.Module):
    """Labels are 0 (poor), 1 (good) or -1 (skipped). `class_weights` holds (poor, good) for each criterion.

    Both arguments have a place after the batch: the whole tile, and then any patches, whose loss is added unweighted.
    `poor_odds` teaches the network to multiply each criterion's odds of poor by that much: simulated faults are plainer
    than real ones, which it would otherwise miss.
    """

    def __init__(self, class_weights: Sequence[Sequence[float]], poor_odds: Sequence[float] | None = None) -> None:
        super().__init__()
        self.class_weights = torch.tensor(class_weights, dtype=torch.float32)
        if poor_odds is not None and (len(poor_odds) != len(class_weights) or min(poor_odds) <= 0):
            raise GasError(f"poor_odds needs a number above 0 for each of the {len(class_weights)} criteria.")
        self._leaning = torch.tensor([[odds, 1.0] for odds in poor_odds or [1.0]]).log()

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = -(logits.float() - self._leaning.to(logits.device)).log_softmax(-1)
        losses = losses * torch.stack([labels == 0, labels == 1], -1)
        tiles, patches = losses[:, 0] * self.class_weights.to(logits.device), losses[:, 1:]
        counts = labels >= 0
        return tiles.sum() / counts[:, 0].sum().clamp_min(1) + patches.sum() / counts[:, 1:].sum().clamp_min(1)
