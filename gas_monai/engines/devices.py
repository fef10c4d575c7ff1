"""Where networks run, and in which precision."""

import torch

from gas_monai.errors import GasError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise GasError(f"{name!r} is not a device. Use auto, cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise GasError(f"The device {name} is not available here. Use --device cpu.")
    return device


def pick_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """`auto` is bfloat16 where the hardware multiplies it natively, at twice the rate of float32."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise GasError(f"{precision!r} is not a precision. Use auto, float32 or bfloat16.")
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        precision = "bfloat16" if native else "float32"
    return torch.bfloat16 if precision == "bfloat16" else torch.float32
