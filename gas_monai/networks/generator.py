"""The generator: an encoder, an AdaIN style neck driven by a text embedding, and a decoder with skips."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from gas_monai.errors import GasError
from gas_monai.networks.detector import NucleusDetector
from gas_monai.networks.layers import DownStage, NormedConv, SmoothShuffle, StyleBlock, TissueGate, UpStage, from_cells
from gas_monai.networks.stain import GlassGate, Restain


class Generator(nn.Module):
    """Maps RGB in [-1, 1] to RGB in [-1, 1]; height and width must be multiples of `stride`.

    `light` works at half resolution and below, and adds its result to the input wherever that is not glass.
    Otherwise it is the published network, which paints every pixel anew.

    With `detector_widths`, a light network sits behind a change of colour that is fitted to each slide.
    """

    text_embedding: Tensor
    __jit_unused_properties__ = ("is_unmeasured",)

    def __init__(
        self,
        widths: Sequence[int] = (32, 48),
        blocks: int = 3,
        light: bool = True,
        style_widths: Sequence[int] = (128, 128),
        embedding_width: int = 512,
        slide_share: float = 0.5,
        detector_widths: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.config = {
            "widths": list(widths),
            "blocks": blocks,
            "light": light,
            "style_widths": list(style_widths),
            "embedding_width": embedding_width,
            "slide_share": slide_share,
            **({"detector_widths": list(detector_widths)} if detector_widths else {}),
        }
        if detector_widths and not light:
            raise GasError("Only the light generator can restain. Set its detector_widths to null.")
        self.light = light
        self.restain = Restain(NucleusDetector(detector_widths)) if detector_widths else None
        self.register_buffer("text_embedding", torch.zeros(embedding_width))
        self.style_mlp = nn.Sequential()
        for inputs, outputs in pairwise([embedding_width, *style_widths]):
            self.style_mlp.extend(nn.Sequential(nn.Linear(inputs, outputs), nn.LeakyReLU(0.2)))
        self.stem = NormedConv(3, widths[0], kernel=4, stride=2) if light else NormedConv(3, widths[0], kernel=7)
        self.encoder = nn.ModuleList(DownStage(a, b, blurred=not light) for a, b in pairwise(widths))
        self.neck = nn.ModuleList(StyleBlock(widths[-1], style_widths[-1]) for _ in range(blocks))
        self.decoder = nn.ModuleList(UpStage(a, b, convolve_first=light) for a, b in pairwise(widths[::-1]))
        if light:
            self.head = nn.Conv2d(widths[0], 12, 3, padding=1)
            self.head.weight.data.mul_(0.1)
        else:
            self.head = nn.Conv2d(widths[0], 3, 7, padding=3)
        self.gate, self.shuffle = GlassGate(12) if detector_widths else TissueGate(12), SmoothShuffle()
        for layer in self.normed_layers():
            layer.slide_share = slide_share
        if not light:
            self.pad_with("reflect")

        self.stride = 2 ** (len(widths) - (not light))
        # How far an output pixel can see: a neck pixel for each of its convolutions, and the stages around them.
        self.halo = self.stride * (2 * blocks + (4 if light else 6))
        self.feature_widths = [3, *widths, *[widths[-1]] * min(blocks, 4 - len(widths))]

    def forward(self, image: Tensor, curves: Tensor | None = None) -> Tensor:
        return (image + self.change(image, curves)).clamp(-1, 1)

    def change(self, image: Tensor, curves: Tensor | None = None) -> Tensor:
        """Output minus input. Kept apart, since in half precision their sum would lose grey levels.

        In training each image comes from another slide, and `curves` has the change of colour for each.
        """
        style, gate = self.style_mlp(self.text_embedding), self.gate(image)
        if self.restain is None:
            return self.decode(self.encode(image, style), style, gate)
        colour = from_cells(self.restain(image, curves) * gate)
        return self.decode(self.encode(image + colour, style), style, gate).add_(colour)

    @torch.jit.unused
    def restained(self, image: Tensor, curves: Tensor | None = None) -> Tensor:
        """The images as the layers see them."""
        if self.restain is None:
            return image
        return image + from_cells(self.restain(image, curves) * self.gate(image))

    def encode(self, image: Tensor, style: Tensor) -> list[Tensor]:
        """The input and its map after every stage and block."""
        maps = [image, self.stem(image, style).relu_()]
        for stage in self.encoder:
            maps.append(stage(maps[-1], style))
        for block in self.neck:
            maps.append(block(maps[-1], style))
        return maps

    def decode(self, maps: list[Tensor], style: Tensor, gate: Tensor) -> Tensor:
        image, x = maps[0], maps[-1]
        for index, stage in enumerate(self.decoder):
            x = stage(x, maps[len(self.decoder) - index], style)
        x = self.head(x)
        return self.shuffle(x * gate) if self.light else x.tanh() - image

    @torch.jit.unused
    def contrastive_maps(self, restained: Tensor) -> list[Tensor]:
        """The depths that PatchNCE compares, from the input to the neck; their channels are `feature_widths`."""
        maps, stages = self.encode(restained, self.style_mlp(self.text_embedding)), 2 + len(self.encoder)
        neck = maps[stages:]
        wanted = len(self.feature_widths) - stages
        return maps[:stages] + [neck[(index + 1) * len(neck) // wanted - 1] for index in range(wanted)]

    @torch.jit.unused
    def normed_layers(self) -> list[NormedConv]:
        return [module for module in self.modules() if isinstance(module, NormedConv)]

    @torch.jit.unused
    def statistics(self) -> list[Tensor]:
        return [values for layer in self.normed_layers() for values in (layer.mean, layer.variance)]

    @property
    def is_unmeasured(self) -> bool:
        """Whether it takes no statistics from a slide, and has none of its own yet."""
        return not (self.stem.slide_share or self.stem.mean.any())

    @torch.jit.unused
    def absorb_statistics(self, restained: Tensor, share: float) -> None:
        """Moves each layer's statistics `share` of the way to those of these crops. The network must be in training."""
        layers, style = self.normed_layers(), self.style_mlp(self.text_embedding)
        before = self.stem.slide_share, self.stem.crops_per_slide
        for layer in layers:
            layer.slide_share, layer.crops_per_slide = share, len(restained)
        self.decode(self.encode(restained, style), style, self.gate(restained))
        for layer in layers:
            layer.absorb_measured(share)
            layer.slide_share, layer.crops_per_slide = before

    @torch.jit.unused
    def take_restain(self, restain: Restain) -> None:
        self.restain = copy.deepcopy(restain)
        self.config["detector_widths"] = restain.detector.config["widths"]

    @torch.jit.unused
    def pad_with(self, mode: str) -> None:
        """Reflection, as published, costs a copy of every map."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.padding_mode = mode  # type: ignore[assignment]

    @torch.jit.unused
    def calibrated(self, crops: Tensor) -> "Generator":
        """A copy for one slide, with its stain and statistics taken once from `crops` of its tissue."""
        network = copy.deepcopy(self).train().requires_grad_(False)
        if network.restain is not None:
            network.restain.fit(crops)
        if network.stem.slide_share:
            network.absorb_statistics(network.restained(crops), network.stem.slide_share)
        return network.eval()

    @torch.jit.unused
    def folded(self) -> "Generator":
        """A faster copy, whose output is the same farther than `halo` from the border."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        style = network.style_mlp(network.text_embedding)
        for layer in network.normed_layers():
            layer.fold(style)
        network.pad_with("zeros")
        network.style_mlp = nn.Sequential()
        return network
