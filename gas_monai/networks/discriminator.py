"""What tells generated from real FFPE: a PatchGAN on pixels, and small heads on a frozen network's maps."""

import torch
from monai.networks.nets import PatchDiscriminator
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from gas_monai.networks.backbones import load_backbone
from gas_monai.networks.encoders import Standardise


class Discriminator(nn.Module):
    """`views` is frozen and costly, so the trainer calls it once an image and `forward` as often as it needs."""

    def __init__(
        self,
        channels: int = 32,
        layers: int = 2,
        spectral: bool = True,
        backbone: str | None = None,
        depths: int = 3,
        most_zoom: float = 1.0,
        grey_share: float = 0.0,
    ) -> None:
        super().__init__()
        self.most_zoom, self.grey_share = most_zoom, grey_share
        pixels = PatchDiscriminator(
            2, channels, 3, num_layers_d=layers, norm=None if spectral else "INSTANCE", bias=True
        )
        self.heads = nn.ModuleList([nn.Sequential(*pixels.children())])
        self.backbone = None
        if backbone:
            network = load_backbone(backbone, features_only=True, out_indices=tuple(range(depths)))
            self.backbone = nn.Sequential(Standardise(network), network)
            self.heads.extend(_head(width) for width in network.feature_info.channels())
        if spectral:
            for module in list(self.heads.modules()):
                if isinstance(module, nn.Conv2d):
                    module.reset_parameters()
                    spectral_norm(module)

    def views(self, *batches: Tensor) -> list[list[Tensor]]:
        """For each batch, what the heads look at: the pixels, and the backbone's maps.

        The backbone sees all batches alike, but at a zoom and sometimes in grey by chance. One fixed view would be
        fooled by patterns that no eye takes for FFPE.
        """
        if self.backbone is None:
            return [[batch] for batch in batches]
        side, (zoom, grey) = batches[0].shape[-1], torch.rand(2).tolist()
        part = round(side / self.most_zoom**zoom)
        y, x = torch.randint(side - part + 1, (2,)).tolist()

        def seen(batch: Tensor) -> Tensor:
            batch = F.interpolate(batch[..., y : y + part, x : x + part], side, mode="bilinear")
            if grey < self.grey_share:
                spread, mean = torch.std_mean(level := batch.mean(1, keepdim=True), (2, 3), keepdim=True)
                batch = ((level - mean) * 0.35 / spread.clamp_min(0.05)).expand_as(batch)
            return batch.contiguous(memory_format=torch.channels_last)

        return [[batch, *self.backbone.eval()(seen(batch))] for batch in batches]

    def forward(self, views: list[Tensor]) -> list[Tensor]:
        return [head(view) for head, view in zip(self.heads, views, strict=True)]


def _head(channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, 96, 2, stride=2),
        nn.LeakyReLU(0.2),
        nn.Conv2d(96, 96, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(96, 1, 1),
    )
