"""A frozen vision transformer with residual MLP adapters and a projector, scoring several criteria in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gas_monai.errors import GasError
from gas_monai.networks.encoders import DINOV2_S, Standardise, load_backbone


class Adapter(nn.Module):
    """γ · F + (1 − γ) · A(F)."""

    def __init__(self, width: int, hidden: int, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden, bias=False), nn.LeakyReLU(), nn.Linear(hidden, width, bias=False), nn.LeakyReLU()
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.lerp(self.mlp(tokens).to(tokens.dtype), tokens, self.gamma)


class QualityNetwork(nn.Module):
    """Maps RGB in [-1, 1] to the probability of "good" for each criterion.

    Adapters follow each third of the first `depth` blocks (by default all of them). The backbone is not part of the
    state dict: it is loaded by name. `vit` stands in for it in tests and benchmarks of an architecture.
    """

    def __init__(
        self,
        criteria: Sequence[str],
        backbone: str = DINOV2_S,
        depth: int | None = None,
        adapter_ratio: float = 2.0,
        gamma: float = 0.8,
        pool_patches: bool = False,
        input_px: int = 224,
        vit: Any = None,
    ) -> None:
        super().__init__()
        self.config = {
            "criteria": list(criteria),
            "backbone": backbone,
            "depth": depth,
            "adapter_ratio": adapter_ratio,
            "gamma": gamma,
            "pool_patches": pool_patches,
            "input_px": input_px,
        }
        self.criteria, self.input_px, self.pool_patches = list(criteria), input_px, pool_patches
        self.vit = load_backbone(backbone, input_px) if vit is None else vit.requires_grad_(False)
        if not all(
            hasattr(self.vit, part) for part in ("patch_embed", "_pos_embed", "norm_pre", "patch_drop", "blocks")
        ) or getattr(self.vit, "rope", None):
            raise GasError(f"{backbone} is not one of timm's VisionTransformer models, which adapters need.")
        self.vit.blocks = self.vit.blocks[:depth]
        self.standardise = Standardise(self.vit)
        self.prefix_tokens: int = self.vit.num_prefix_tokens
        blocks, width = len(self.vit.blocks), self.vit.embed_dim
        adapted = sorted({max(round(blocks * third / 3), 1) - 1 for third in (1, 2, 3)})
        self.last_frozen = adapted[0]
        self.adapters = nn.ModuleList(
            Adapter(width, round(width * adapter_ratio), gamma) if index in adapted else nn.Identity()
            for index in range(blocks)
        )
        self.projector = nn.Sequential(
            nn.Linear(width * (1 + pool_patches), 256), nn.ReLU(), nn.Dropout(0.25), nn.Linear(256, 2 * len(criteria))
        )
        self.register_state_dict_post_hook(_leave_out_backbone)
        self.register_load_state_dict_post_hook(_excuse_backbone)

    def forward(self, image: Tensor) -> Tensor:
        return self.logits(self.frozen_tokens(image)).float().softmax(2)[..., 1]

    def frozen_tokens(self, image: Tensor) -> Tensor:
        """The output of the blocks before the first adapter, which training never changes."""
        tokens = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(self.standardise(image))))
        for index, block in enumerate(self.vit.blocks):
            if index <= self.last_frozen:
                tokens = block(tokens)
        return tokens

    def logits(self, tokens: Tensor) -> Tensor:
        """(batch, criteria, 2) for the classes (poor, good)."""
        for index, (block, adapter) in enumerate(zip(self.vit.blocks, self.adapters)):  # noqa: B905 - TorchScript
            if index > self.last_frozen:
                tokens = block(tokens)
            tokens = adapter(tokens)
        tokens = self.vit.norm(tokens)
        summary = tokens[:, 0]
        if self.pool_patches:
            summary = torch.cat([summary, tokens[:, self.prefix_tokens :].mean(1)], 1)
        return self.projector(summary).unflatten(1, (-1, 2))

    def train(self, mode: bool = True) -> "QualityNetwork":
        super().train(mode)
        self.vit.eval()
        return self

    @torch.jit.unused
    def trainable_parameters(self) -> list[nn.Parameter]:
        return [*self.adapters.parameters(), *self.projector.parameters()]


def _leave_out_backbone(network: nn.Module, state: dict[str, Tensor], prefix: str, metadata: object) -> None:
    for key in [key for key in state if key.startswith(prefix + "vit.")]:
        del state[key]


def _excuse_backbone(network: nn.Module, incompatible: Any) -> None:
    incompatible.missing_keys[:] = [key for key in incompatible.missing_keys if "vit" not in key.split(".")]
