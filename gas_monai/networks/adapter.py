"""A frozen vision transformer with residual MLP adapters and a projector, scoring several criteria in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gas_monai.errors import GasError
from gas_monai.networks.backbones import DINOV2_S, load_trained_backbone
from gas_monai.networks.encoders import Standardise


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

    With `poor_shares`, the projector judges each patch, and a tile is poor where that share of its patches is.
    With `backbone_px`, the input is shrunk to that side first, which makes fewer and larger patches.
    """

    ranks: Tensor

    def __init__(
        self,
        criteria: Sequence[str],
        backbone: str = DINOV2_S,
        depth: int | None = None,
        adapter_ratio: float = 2.0,
        gamma: float = 0.8,
        pool_patches: bool = False,
        input_px: int = 224,
        poor_shares: Sequence[float] | None = None,
        backbone_px: int | None = None,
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
            "poor_shares": None if poor_shares is None else list(poor_shares),
            "backbone_px": backbone_px,
        }
        self.criteria, self.input_px, self.pool_patches = list(criteria), input_px, pool_patches
        self.backbone_px = backbone_px or input_px
        self.vit = load_trained_backbone(backbone, self.backbone_px) if vit is None else vit.requires_grad_(False)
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
        self.has_maps = poor_shares is not None
        if poor_shares is not None and (len(poor_shares) != len(criteria) or not all(0 < s <= 1 for s in poor_shares)):
            raise GasError(f"poor_shares needs a number above 0 and up to 1 for each of {', '.join(criteria)}.")
        self.patches_a_side: int = self.vit.patch_embed.grid_size[0] if self.has_maps else 1
        self.register_buffer("ranks", _rank_weights(poor_shares or [1], self.patches_a_side**2), persistent=False)
        self.register_state_dict_post_hook(_leave_out_backbone)
        self.register_load_state_dict_post_hook(_excuse_backbone)

    def forward(self, image: Tensor) -> Tensor:
        return self.logits(self.frozen_tokens(image)).float().softmax(2)[..., 1]

    def frozen_tokens(self, image: Tensor) -> Tensor:
        """The output of the blocks before the first adapter, which training never changes."""
        if self.backbone_px != self.input_px:
            image = nn.functional.interpolate(image, [self.backbone_px, self.backbone_px], mode="bilinear")
        tokens = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(self.standardise(image))))
        for index, block in enumerate(self.vit.blocks):
            if index <= self.last_frozen:
                tokens = block(tokens)
        return tokens

    def logits(self, tokens: Tensor) -> Tensor:
        """(batch, criteria, 2) for the classes (poor, good)."""
        return self.logits_by_place(tokens)[:, 0]

    def logits_by_place(self, tokens: Tensor) -> Tensor:
        """(batch, places, criteria, 2): the whole tile, and then each patch row by row if the network has maps."""
        for index, (block, adapter) in enumerate(zip(self.vit.blocks, self.adapters)):  # noqa: B905 - TorchScript
            if index > self.last_frozen:
                tokens = block(tokens)
            tokens = adapter(tokens)
        tokens = self.vit.norm(tokens)
        patches = tokens[:, self.prefix_tokens :]
        judged = patches if self.has_maps else tokens[:, :1]
        if self.pool_patches:
            judged = torch.cat([judged, patches.mean(1, keepdim=True).expand_as(judged)], 2)
        logits = self.projector(judged).unflatten(2, (-1, 2)).float()
        if not self.has_maps:
            return logits
        worst_first = (logits[..., 0] - logits[..., 1]).topk(logits.shape[1], 1)[0]
        poorness = (worst_first * self.ranks).sum(1, keepdim=True) / 2
        return torch.cat([torch.stack([poorness, -poorness], 3), logits], 1)

    def train(self, mode: bool = True) -> "QualityNetwork":
        super().train(mode)
        self.vit.eval()
        return self

    @torch.jit.unused
    def trainable_parameters(self) -> list[nn.Parameter]:
        return [*self.adapters.parameters(), *self.projector.parameters()]

    @torch.jit.unused
    def parameter_groups(self, adapter_rate_share: float) -> list[dict[str, Any]]:
        """Adapters that learn more slowly than the projector stay nearer to the backbone, which knows real tissue."""
        if adapter_rate_share == 1:
            return [{"params": self.trainable_parameters()}]
        adapters = {"params": list(self.adapters.parameters()), "rate_share": adapter_rate_share}
        return [adapters, {"params": list(self.projector.parameters())}]


def _rank_weights(shares: Sequence[float], patches: int) -> Tensor:
    """(ranks, criteria): a mean over the ranks around each share, which trains better than one quantile."""
    distance = ((torch.arange(patches)[:, None] + 0.5) / patches - torch.tensor(shares)).abs()
    near = distance <= torch.maximum(torch.tensor(shares) / 2, distance.amin(0))
    return near / near.sum(0)


def _leave_out_backbone(network: nn.Module, state: dict[str, Tensor], prefix: str, metadata: object) -> None:
    for key in [key for key in state if key.startswith(prefix + "vit.")]:
        del state[key]


def _excuse_backbone(network: nn.Module, incompatible: Any) -> None:
    incompatible.missing_keys[:] = [key for key in incompatible.missing_keys if "vit" not in key.split(".")]
