"""PatchNCE: each patch of the output must be recognisable as the patch of the input at the same place."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PatchNCELoss(nn.Module):
    """Holds a trainable two-layer head for each depth. Negatives come from the same image."""

    def __init__(
        self, feature_widths: Sequence[int], head_width: int = 256, locations: int = 256, temperature: float = 0.07
    ) -> None:
        super().__init__()
        self.locations, self.temperature = locations, temperature
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, head_width), nn.ReLU(), nn.Linear(head_width, head_width))
            for width in feature_widths
        )

    def forward(self, input_maps: Sequence[Tensor], output_maps: Sequence[Tensor]) -> Tensor:
        losses = []
        for head, source, result in zip(self.heads, input_maps, output_maps, strict=True):
            places = torch.randperm(source.shape[2] * source.shape[3], device=source.device)[: self.locations]
            with torch.no_grad():
                keys = self._project(head, source, places)
            logits = (self._project(head, result, places) @ keys.mT).float() / self.temperature
            losses.append(-logits.log_softmax(2).diagonal(dim1=1, dim2=2).mean())
        return torch.stack(losses).mean()

    @staticmethod
    def _project(head: nn.Module, maps: Tensor, places: Tensor) -> Tensor:
        return F.normalize(head(maps.permute(0, 2, 3, 1).flatten(1, 2).index_select(1, places)).float(), dim=2)
