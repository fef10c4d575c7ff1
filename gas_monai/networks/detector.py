"""A small U-Net that finds nuclei and their centres, at half resolution and below."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gas_monai.networks.encoders import to_tensor


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


class NucleusDetector(nn.Module):
    """From RGB in [-1, 1] at 0.5 µm/px to two logits a pixel: that it is in a nucleus, and that it is a centre."""

    def __init__(self, widths: Sequence[int] = (16, 32, 48)) -> None:
        super().__init__()
        self.config = {"widths": list(widths)}
        self.stride = 2 ** len(widths)
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, 2), _layer(b, b)) for a, b in pairwise([3, *widths]))
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths[::-1]))
        self.up = nn.ModuleList(_layer(width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        maps = [image]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        x = maps.pop()
        for narrow, stage in zip(self.narrow, self.up):  # noqa: B905, as TorchScript has no `strict`
            x = stage(F.interpolate(narrow(x), scale_factor=2.0) + maps.pop())
        return F.interpolate(self.head(x), scale_factor=2.0, mode="bilinear")

    @torch.jit.unused
    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """(2, height, width) for RGB bytes (height, width, 3) of any size; or a batch of either."""
        height, width = pixels.shape[-3:-1]
        image = to_tensor(pixels.reshape(-1, height, width, 3)).to(self.head.weight.device)
        with torch.no_grad():
            logits = self(F.pad(image, (0, -width % self.stride, 0, -height % self.stride), "replicate"))
        return logits[..., :height, :width].sigmoid().cpu().numpy().reshape(*pixels.shape[:-3], 2, height, width)
