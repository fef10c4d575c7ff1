"""Cross-entropy over several criteria, some of whose labels are missing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class CriteriaLoss(nn.Module):
    """Labels are 0 (poor), 1 (good) or -1 (skipped). `class_weights` holds (poor, good) for each criterion."""

    def __init__(self, class_weights: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.class_weights = torch.tensor(class_weights, dtype=torch.float32)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        weights = torch.stack([labels == 0, labels == 1], 2) * self.class_weights.to(logits.device)
        return -(logits.float().log_softmax(2) * weights).sum() / (labels >= 0).sum().clamp_min(1)
