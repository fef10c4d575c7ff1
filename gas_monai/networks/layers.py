"""Building blocks of the generator."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NormedConv(nn.Module):
    """A convolution and its normalisation, which is AdaIN when `style_width` is set.

    Training takes μ and σ from the crops of one slide, mixed with the stored ones. Evaluation uses the stored ones
    alone, so that a pixel never depends on the tile that it is in.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, style_width: int = 0) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
        self.affine = nn.Linear(style_width, 2 * outputs) if style_width else None
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("variance", torch.ones(outputs))
        self.slide_share = 1.0
        self.crops_per_slide = 1
        self.measured = torch.zeros(2, outputs)
        self.folded = False

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = self.conv(x)
        if self.folded:
            return x
        is_measuring = self.training and self.slide_share > 0
        mean, variance = self._measure(x) if is_measuring else (self.mean[None], self.variance[None])
        scale, shift = self._scale_and_shift(mean, variance, style)
        return torch.addcmul(shift.to(x.dtype)[..., None, None], x, scale.to(x.dtype)[..., None, None])

    @torch.jit.unused
    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor]:
        moments = torch.stack([x.mean((2, 3)), (x * x).mean((2, 3))]).float()
        mean, square = moments.unflatten(1, (-1, self.crops_per_slide)).mean(2)
        own = torch.stack([mean, (square - mean * mean).clamp_min(0)])
        self.measured = own.detach().mean(1)
        mixed = torch.lerp(torch.stack([self.mean, self.variance])[:, None], own, self.slide_share)
        mean, variance = mixed.repeat_interleave(self.crops_per_slide, 1)
        return mean, variance

    def _scale_and_shift(self, mean: Tensor, variance: Tensor, style: Tensor) -> tuple[Tensor, Tensor]:
        scale = torch.rsqrt(variance + 1e-5)
        if self.affine is None:
            return scale, -mean * scale
        gamma, beta = self.affine(style).float().chunk(2)
        scale = scale * (1 + gamma)
        return scale, beta - mean * scale

    def absorb_measured(self, share: float) -> None:
        """Moves the stored statistics towards those of the last training pass."""
        self.mean.lerp_(self.measured[0], share)
        self.variance.lerp_(self.measured[1], share)

    @torch.no_grad()
    def fold(self, style: Tensor) -> None:
        """Merges the normalisation into the convolution's weights."""
        scale, shift = self._scale_and_shift(self.mean, self.variance, style)
        assert self.conv.bias is not None
        self.conv.weight.mul_(scale[:, None, None, None])
        self.conv.bias.mul_(scale).add_(shift)
        self.folded = True


class Blur(nn.Module):
    """Halves a map through a [1, 2, 1] filter, which keeps it from aliasing."""

    kernel: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        taps = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer("kernel", torch.outer(taps, taps).repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel, stride=2, padding=1, groups=self.kernel.shape[0])


class SmoothShuffle(nn.Module):
    """Pixel shuffle of 12 channels to RGB, then a [1, 2, 1] filter, which removes its 2 px pattern exactly.

    The filter is applied before the shuffle, as one convolution at half resolution, in half the time.
    """

    kernel: Tensor

    def __init__(self) -> None:
        super().__init__()
        # By the output's place in its cell, the input's place in its own, and the offset between their cells.
        taps = torch.tensor([[[0, 2, 0], [1, 1, 0]], [[0, 1, 1], [0, 2, 0]]]) / 4
        kernel = torch.einsum("iay,jbx,cd->ijcdabyx", taps, taps, torch.eye(3))
        self.register_buffer("kernel", kernel.reshape(12, 12, 3, 3), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return from_cells(F.conv2d(x, self.kernel, padding=1))


def from_cells(x: Tensor) -> Tensor:
    """RGB from 12 channels at half resolution, which hold the four pixels of a cell in reading order."""
    count, height, width = x.shape[0], x.shape[2], x.shape[3]
    rows = x.permute(0, 2, 3, 1).reshape(count, height, width, 2, 6).transpose(2, 3)
    return rows.reshape(count, 2 * height, 2 * width, 3).permute(0, 3, 1, 2)


class TissueGate(nn.Module):
    """At half resolution, by the mean green of 6 × 6 px: 0 on glass, rising to 1 on tissue.

    It is given for each of `channels`, since multiplying by a broadcast map is ten times as slow in bfloat16.
    """

    halve: Tensor
    spread: Tensor
    offset: Tensor

    def __init__(self, channels: int, glass_green: float = 228, tissue_green: float = 204) -> None:
        super().__init__()
        halve, width = torch.zeros(channels, 3, 2, 2), glass_green - tissue_green
        halve[:, 1] = 1 / 4
        self.register_buffer("halve", halve, persistent=False)
        self.register_buffer("spread", torch.full((channels, 1, 3, 3), 127.5 / width / 9), persistent=False)
        self.register_buffer("offset", torch.full((channels,), (glass_green - 255) / width), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        # Padding with 0 reads as mid-grey, so darkness is measured from white.
        darkness = F.conv2d(1 - image, self.halve, stride=2)
        return F.conv2d(darkness, self.spread, self.offset, padding=1, groups=self.spread.shape[0]).clamp(0, 1)


class DownStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, blurred: bool) -> None:
        super().__init__()
        self.layer = NormedConv(inputs, outputs) if blurred else NormedConv(inputs, outputs, kernel=4, stride=2)
        self.downsample = Blur(outputs) if blurred else nn.Identity()

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        return self.downsample(self.layer(x, style).relu_())


class StyleBlock(nn.Module):
    """A residual block whose two AdaIN layers each get their own γ and β."""

    def __init__(self, channels: int, style_width: int) -> None:
        super().__init__()
        self.first = NormedConv(channels, channels, style_width=style_width)
        self.second = NormedConv(channels, channels, style_width=style_width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        return self.second(self.first(x, style).relu_(), style).add_(x)


class UpStage(nn.Module):
    """Upsampling and a convolution, plus the encoder's map. Convolving first does a quarter of the work."""

    def __init__(self, inputs: int, outputs: int, convolve_first: bool) -> None:
        super().__init__()
        self.layer = NormedConv(inputs, outputs)
        self.skip = nn.Conv2d(outputs, outputs, 1)
        self.convolve_first = convolve_first

    def forward(self, x: Tensor, encoded: Tensor, style: Tensor) -> Tensor:
        if self.convolve_first:
            return self.skip(encoded).add_(_doubled(self.layer(x, style))).relu_()
        return self.layer(_doubled(x), style).relu_() + self.skip(encoded).relu_()


def _doubled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=False)
