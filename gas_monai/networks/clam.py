"""CLAM: gated attention over a bag of tile features, for several bags in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class PackedBags(NamedTuple):
    """Bags end to end, so that none is padded."""

    features: Tensor  # (tiles, width)
    membership: Tensor  # (bags, tiles), true where the tile is in the bag

    def to(self, device: torch.device) -> "PackedBags":
        return PackedBags(self.features.to(device), self.membership.to(device))


def pack(bags: Sequence[Tensor]) -> PackedBags:
    owners = torch.repeat_interleave(torch.tensor([len(bag) for bag in bags]))
    return PackedBags(torch.cat(list(bags)), owners == torch.arange(len(bags))[:, None])


class ClamOutput(NamedTuple):
    logits: Tensor  # (bags, classes)
    attention: Tensor  # (bags, branches, tiles), before the softmax; -inf outside the bag
    tile_logits: Tensor  # (tiles, classes, 2)


class Ensemble(nn.Module):
    """The mean of its members' probabilities."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, image: Tensor) -> Tensor:
        return torch.stack([member(image) for member in self.members]).mean(0)


class Clam(nn.Module):
    """With `multi_branch`, each class has its own attention (the paper's equation 3); otherwise they share one."""

    centre: Tensor
    spread: Tensor

    def __init__(
        self,
        feature_width: int,
        classes: Sequence[str],
        multi_branch: bool = True,
        hidden_width: int = 512,
        attention_width: int = 256,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        self.config = {
            "feature_width": feature_width,
            "classes": list(classes),
            "multi_branch": multi_branch,
            "hidden_width": hidden_width,
            "attention_width": attention_width,
            "dropout": dropout,
        }
        self.classes, self.dropout = list(classes), dropout
        self.register_buffer("centre", torch.zeros(feature_width))
        self.register_buffer("spread", torch.ones(feature_width))
        self.embed = nn.Linear(feature_width, hidden_width)
        self.gates = nn.Linear(hidden_width, 2 * attention_width)  # V and U, in one product
        self.branches = nn.Linear(attention_width, len(classes) if multi_branch else 1)
        self.bag_heads = nn.Linear(hidden_width, len(classes))
        self.tile_heads = nn.Linear(hidden_width, 2 * len(classes))
        # From a random start, a class's branch can settle on looking away from its lesion, and mislead its map.
        for parameter in (*self.branches.parameters(), *self.bag_heads.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> Tensor:
        """Probabilities for bags of equal size, given channels first as MONAI has it: (bags, width, tiles)."""
        hidden, scores = self._attend(image.transpose(1, 2))
        return self._classify(scores.transpose(1, 2), hidden).softmax(1)

    @torch.jit.unused
    def packed(self, bags: PackedBags) -> ClamOutput:
        hidden, scores = self._attend(bags.features)
        attention = scores.float().T.where(bags.membership[:, None], -torch.inf)
        return ClamOutput(self._classify(attention, hidden), attention, self.tile_heads(hidden).unflatten(1, (-1, 2)))

    def _attend(self, features: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self._drop(self.embed((features - self.centre) / self.spread).relu())
        content, gate = self.gates(hidden).chunk(2, -1)
        return hidden, self.branches(self._drop(content.tanh() * gate.sigmoid()))

    def _classify(self, attention: Tensor, hidden: Tensor) -> Tensor:
        pooled = (attention.softmax(2) @ hidden).float()
        return (pooled * self.bag_heads.weight).sum(2) + self.bag_heads.bias

    def _drop(self, values: Tensor) -> Tensor:
        return self._dropped(values) if self.training and self.dropout > 0 else values

    @torch.jit.unused
    def _dropped(self, values: Tensor) -> Tensor:
        """Dropout from eight random bytes a draw; torch's draws one number a value, which costs more than the layer."""
        draws = torch.randint(-(2**63), 2**63 - 1, (-(-values.numel() // 8),), device=values.device)
        threshold = round(256 * self.dropout)
        kept = draws.view(torch.uint8)[: values.numel()].view(values.shape) >= threshold
        return values * kept.to(values.dtype).mul_(256 / (256 - threshold))

    @torch.jit.unused
    def standardised_by(self, centre: Tensor, spread: Tensor) -> "Clam":
        """Encoders differ widely in the scale of their features; this makes one learning rate suit them all."""
        self.centre.copy_(centre)
        self.spread.copy_(spread)
        return self
