"""Where a frozen network runs, and in which precision."""

from collections.abc import Callable, Generator, Iterable
from typing import Any

import torch
from torch import Tensor

from gas_monai.errors import GasError
from gas_monai.runtime import devices
from gas_monai.runtime.feeding import Network, feeder_of


class Placement:
    """It pickles as it was asked for, so each of a cluster's workers settles `auto` by its own hardware."""

    def __init__(self, device: torch.device | str = "auto", precision: str = "auto") -> None:
        self._asked = device, precision
        self.device = devices.pick_device(device)
        self.precision = devices.pick_precision(self.device, precision)
        self.dtype: torch.dtype = getattr(torch, self.precision)

    def __reduce__(self) -> tuple[Any, ...]:
        return Placement, self._asked

    @property
    def is_accelerator(self) -> bool:
        return devices.is_accelerator(self.device)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """In as many threads as keep the device busy."""
        return devices.network_map(function, items, self.device)

    def run(self, network: Network, inputs: Tensor, batch_size: int = 1) -> Tensor:
        """From and to the host's memory. On a GPU, other threads' rows for `network` join in, up to `batch_size`."""
        outputs = feeder_of(self.device)(network, inputs, batch_size) if self.is_accelerator else network(inputs)
        if self.precision == "float16" and not outputs.sum(dtype=torch.float32).isfinite():
            raise GasError("A network's values grew too large for float16. Run it with --precision float32.")
        return outputs


class Placed:
    """For whatever has a `placement`."""

    placement: Placement

    @property
    def device(self) -> torch.device:
        return self.placement.device

    @property
    def precision(self) -> str:
        return self.placement.precision

    @property
    def dtype(self) -> torch.dtype:
        return self.placement.dtype
