"""Runs a frozen network over many tiles, in batches and in the device's fastest precision."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from gas_monai.networks.encoders import to_tensor
from gas_monai.runtime.devices import pick_device, pick_precision

Item = TypeVar("Item")


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


class BatchRunner:
    def __init__(self, network: nn.Module, device: torch.device | str = "auto", precision: str = "auto") -> None:
        self.device = pick_device(device)
        self.precision = pick_precision(self.device, precision)
        self.dtype: torch.dtype = getattr(torch, self.precision)
        self.batch_size = 8 if self.device.type == "cpu" else 128  # on a CPU, small batches stay in cache
        self.network: Any = network.eval().to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.device.type == "cpu" and self.precision == "bfloat16":
            # timm's own matrix products take under half the time of torch's fused CPU attention in bfloat16.
            for module in network.modules():
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False  # type: ignore[assignment]

    @torch.inference_mode()
    def __call__(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """A row of outputs for each image; the images are RGB bytes of the size that the network takes."""
        outputs = [
            self.network(to_tensor(torch.as_tensor(np.stack(batch)).to(self.device)).to(self.dtype)).float().cpu()
            for batch in batches(images, self.batch_size)
        ]
        return torch.cat(outputs).numpy()
