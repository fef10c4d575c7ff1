"""The quickest kernels that torch has for a frozen transformer on a CPU. They give the same values but for rounding."""

import torch
from torch import Tensor, nn

from gas_monai.runtime.devices import pick_precision
from gas_monai.runtime.placement import Placement


class _OneDnnLinear(nn.Linear):
    """torch gives float32 products to MKL, which on AMD's processors is slower than oneDNN and ignores AVX-512."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not torch.is_inference_mode_enabled():  # this kernel has no gradient
            return super().forward(tokens)
        return torch.ops.mkldnn._linear_pointwise(tokens, self.weight, self.bias, "none", [], "")


def choose_kernels(network: nn.Module, placement: Placement) -> None:
    """For a network that has been moved to its placement."""
    is_cpu, is_x86 = placement.device.type == "cpu", torch.backends.mkl.is_available()
    is_native = placement.precision in ("float32", pick_precision(placement.device))
    linear = _OneDnnLinear if is_cpu and is_x86 and is_native and torch.backends.mkldnn.is_available() else nn.Linear
    for module in network.modules():
        if type(module) in (nn.Linear, _OneDnnLinear):
            module.__class__ = linear
        if type(module) is _OneDnnLinear and placement.precision == "float32":
            module.weight.data = module.weight.data.T.contiguous().T  # the order in which the kernel reads it
        if is_cpu and placement.precision == "bfloat16" and hasattr(module, "fused_attn"):
            module.fused_attn = False  # type: ignore[assignment]  # timm's own products take under half the time
