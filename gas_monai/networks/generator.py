"""The generator: an encoder, an AdaIN style neck driven by a text embedding, and a decoder with skips."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from gas_monai.networks.layers import DownStage, NormedConv, SmoothShuffle, StyleBlock, TissueGate, UpStage


class Generator(nn.Module):
    """Maps RGB in [-1, 1] to RGB in [-1, 1]; height and width must be multiples of `stride`.

    `light` works at half resolution and below, and adds its result to the input wherever that is not glass.
    Otherwise it is the published network, which paints every pixel anew.
    """

    text_embedding: Tensor

    def __init__(
        self,
        widths: Sequence[int] = (32, 48),
        blocks: int = 3,
        light: bool = True,
        style_widths: Sequence[int] = (128, 128),
        embedding_width: int = 512,
        slide_share: float = 0.5,
    ) -> None:
        super().__init__()
        self.config = {
            "widths": list(widths),
            "blocks": blocks,
            "light": light,
            "style_widths": list(style_widths),
            "embedding_width": embedding_width,
            "slide_share": slide_share,
        }
        self.light = light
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
        self.gate, self.shuffle = TissueGate(12), SmoothShuffle()
        for layer in self.normed_layers():
            layer.slide_share = slide_share
        if not light:
            self.pad_with("reflect")

        self.stride = 2 ** (len(widths) - (not light))
        # How far an output pixel can see: a neck pixel for each of its convolutions, and the stages around them.
        self.halo = self.stride * (2 * blocks + (4 if light else 6))
        self.feature_widths = [3, *widths, *[widths[-1]] * min(blocks, 4 - len(widths))]

    def forward(self, image: Tensor) -> Tensor:
        return (image + self.change(image)).clamp(-1, 1)

    def change(self, image: Tensor) -> Tensor:
        """Output minus input. Kept apart, since in half precision their sum would lose grey levels."""
        style = self.style_mlp(self.text_embedding)
        return self.decode(self.encode(image, style), style)

    def encode(self, image: Tensor, style: Tensor) -> list[Tensor]:
        """The input and its map after every stage and block."""
        maps = [image, self.stem(image, style).relu_()]
        for stage in self.encoder:
            maps.append(stage(maps[-1], style))
        for block in self.neck:
            maps.append(block(maps[-1], style))
        return maps

    def decode(self, maps: list[Tensor], style: Tensor) -> Tensor:
        image, x = maps[0], maps[-1]
        for index, stage in enumerate(self.decoder):
            x = stage(x, maps[len(self.decoder) - index], style)
        x = self.head(x)
        return self.shuffle(x * self.gate(image)) if self.light else x.tanh() - image

    @torch.jit.unused
    def contrastive_maps(self, maps: list[Tensor]) -> list[Tensor]:
        """The depths that PatchNCE compares, from the input to the neck; their channels are `feature_widths`."""
        stages = 2 + len(self.encoder)
        neck = maps[stages:]
        wanted = len(self.feature_widths) - stages
        return maps[:stages] + [neck[(index + 1) * len(neck) // wanted - 1] for index in range(wanted)]

    @torch.jit.unused
    def normed_layers(self) -> list[NormedConv]:
        return [module for module in self.modules() if isinstance(module, NormedConv)]

    @torch.jit.unused
    def pad_with(self, mode: str) -> None:
        """Reflection, as published, costs a copy of every map."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.padding_mode = mode  # type: ignore[assignment]

    @torch.jit.unused
    def calibrated(self, crops: Tensor) -> "Generator":
        """A copy for one slide, with statistics taken once from `crops` of its tissue."""
        network = copy.deepcopy(self).train().requires_grad_(False)
        for layer in network.normed_layers():
            layer.crops_per_slide = len(crops)
        network.change(crops)
        for layer in network.normed_layers():
            layer.absorb_measured(layer.slide_share)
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
