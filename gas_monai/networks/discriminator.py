"""What tells generated from real FFPE: a PatchGAN on pixels, and small heads on a frozen network's maps."""

from monai.networks.nets import PatchDiscriminator
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from gas_monai.networks.encoders import Standardise, load_backbone


class Discriminator(nn.Module):
    """`views` is frozen and costly, so the trainer calls it once an image and `forward` as often as it needs."""

    def __init__(
        self, channels: int = 32, layers: int = 2, spectral: bool = True, backbone: str | None = None, depths: int = 3
    ) -> None:
        super().__init__()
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

    def views(self, image: Tensor) -> list[Tensor]:
        return [image] if self.backbone is None else [image, *self.backbone.eval()(image)]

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
