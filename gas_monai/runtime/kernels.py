"""The quickest kernels that torch has for a frozen network on a CPU. They give the same values but for rounding."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gas_monai.networks.generator import Generator
from gas_monai.networks.layers import Blur, from_cells
from gas_monai.networks.stain import GlassGate
from gas_monai.runtime.devices import pick_precision
from gas_monai.runtime.placement import Placement

_VECTOR = 8  # float32 values in an AVX2 register


class _OneDnnLinear(nn.Linear):
    """torch gives float32 products to MKL, which ignores AVX-512 on AMD's processors. With AVX2 alone, MKL wins."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not torch.is_inference_mode_enabled():  # this kernel has no gradient
            return super().forward(tokens)
        return torch.ops.mkldnn._linear_pointwise(tokens, self.weight, self.bias, "none", [], "")


class _SeparableGate(nn.Module):
    """A `GlassGate` that sums each cell first and then its neighbours, and gives one channel for all."""

    def __init__(self, gate: GlassGate) -> None:
        super().__init__()
        spare = _VECTOR - len(gate.offsets)
        self._cues = F.pad(gate.cues[..., :2, :2], (0, 0, 0, 0, 0, 0, 0, spare))
        self._offsets, self._vote = (F.pad(values, (0, spare)) for values in (gate.offsets, gate.vote[0].flatten()))
        self._around = torch.ones(_VECTOR, 1, 3, 3)

    def forward(self, image: Tensor) -> Tensor:
        cues = F.conv2d(F.conv2d(image, self._cues, stride=2), self._around, self._offsets, padding=1, groups=_VECTOR)
        return (cues.clamp_(0, 1).permute(0, 2, 3, 1) @ self._vote).clamp_(0, 1)[:, None]


class _ShuffleThenSmooth(Blur):
    """A `SmoothShuffle` of channels that are in `from_cells`' order, which filters each colour alone."""

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(from_cells(x), self.kernel, padding=1, groups=3)


def _has_only_avx2(placement: Placement) -> bool:
    return placement.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"


def choose_generator_kernels(folded: nn.Module, placement: Placement) -> None:
    """The generator's own layers trade arithmetic for fewer passes, which pays only with wider registers."""
    if type(folded) is not Generator or placement.precision != "float32" or not _has_only_avx2(placement):
        return
    if type(folded.gate) is GlassGate:
        folded.add_module("gate", _SeparableGate(folded.gate))
    if folded.light:
        by_cell = torch.arange(12).view(3, 4).T.flatten()
        for values in folded.head.parameters():
            values.data = values.data[by_cell]
        folded.add_module("shuffle", _ShuffleThenSmooth(3))


def choose_kernels(network: nn.Module, placement: Placement) -> None:
    """For a network that has been moved to its placement."""
    is_cpu, is_x86 = placement.device.type == "cpu", torch.backends.mkl.is_available()
    is_native = placement.precision in ("float32", pick_precision(placement.device))
    has_onednn = is_cpu and is_x86 and is_native and torch.backends.mkldnn.is_available()
    linear = _OneDnnLinear if has_onednn and not _has_only_avx2(placement) else nn.Linear
    for module in network.modules():
        if type(module) in (nn.Linear, _OneDnnLinear):
            module.__class__ = linear
        if type(module) is _OneDnnLinear and placement.precision == "float32":
            module.weight.data = module.weight.data.T.contiguous().T  # the order in which the kernel reads it
        if is_cpu and placement.precision == "bfloat16" and hasattr(module, "fused_attn"):
            module.fused_attn = False  # type: ignore[assignment]  # timm's own products take under half the time
