"""Runs a bundle's four steps on items: `preprocessing`, `inferer`, `network` and `postprocessing`."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor, nn

from gas_monai.errors import GasError
from gas_monai.networks.encoders import to_tensor
from gas_monai.runtime.feeding import Network
from gas_monai.runtime.kernels import choose_kernels
from gas_monai.runtime.placement import Placed, Placement

Transform = Callable[[dict[str, Any]], Mapping[Any, Any]]
TILES_A_THREAD = 8  # on a CPU, small batches stay in cache; on a GPU, those of many threads are joined
_GPU_BATCH = 128
_PLACING = threading.Lock()


def batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def as_batch(images: Sequence[Any]) -> Tensor:
    """What a `preprocessing` gave, stacked as a plain tensor: a MetaTensor would slow every operation on it."""
    tensors = [image.as_tensor() if isinstance(image, MetaTensor) else torch.as_tensor(image) for image in images]
    if not tensors[0].is_floating_point():
        raise GasError("A bundle's `preprocessing` must end with a channel-first tensor of floats under `image`.")
    if tensors[0].ndim == 3 and tensors[0].stride(0) == 1 and len(tensors) > 1:  # channels last, as they are wanted
        return torch.stack([tensor.movedim(0, -1) for tensor in tensors]).movedim(-1, 1)
    return torch.stack(tensors) if len(tensors) > 1 else tensors[0][None]


@dataclass(frozen=True)
class Steps:
    """What a bundle's config puts around its network. Left out, RGB bytes go in and the network's output comes out."""

    preprocessing: Transform | None = None
    inferer: Callable[..., Any] | None = None
    postprocessing: Transform | None = None

    def inputs(self, images: Iterable[Any]) -> Tensor:
        if self.preprocessing is None:
            return as_batch([to_tensor(image) for image in images])
        return as_batch([self.preprocessing({"image": image})["image"] for image in images])

    def inferred(self, inputs: Tensor, network: Network) -> Tensor:
        return (self.inferer(inputs, network) if self.inferer else network(inputs)).float()

    def postprocessed(self, prediction: Tensor) -> Any:
        return self.postprocessing({"pred": prediction})["pred"] if self.postprocessing else prediction

    def outputs(self, inputs: Tensor, network: Network) -> list[Any]:
        return [self.postprocessed(row) for row in self.inferred(inputs, network).cpu()]


class BatchRunner(Placed):
    """A frozen network over many tiles, in batches and in the device's fastest precision."""

    def __init__(
        self,
        network: nn.Module,
        device: torch.device | str = "auto",
        precision: str = "auto",
        steps: Steps | None = None,
    ) -> None:
        self.placement, self.steps = Placement(device, precision), steps or Steps()
        self._network, self._placed_as = network.eval(), ("", "")

    @property
    def batch_size(self) -> int:
        return _GPU_BATCH if self.placement.is_accelerator else TILES_A_THREAD

    @property
    def network(self) -> Any:
        """It is moved and rounded on first use, so that a cluster's workers each get the weights whole."""
        with _PLACING:
            if self._placed_as != (place := (str(self.device), self.precision)):
                self._place()
                self._placed_as = place
        return self._network

    @torch.inference_mode(False)  # its first use may be an inference, and a later one Grad-CAM
    def _place(self) -> None:
        self._network.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        choose_kernels(self._network, self.placement)

    def run(self, network: Network, inputs: Tensor) -> Tensor:
        """`network` on the device, from and to the host. On a GPU the rows of several threads make one batch."""
        return self.placement.run(network, inputs.to(self.dtype), self.batch_size)

    def predict(self, inputs: Tensor) -> list[Any]:
        """What the inferer, the network and postprocessing make of each row."""
        return [self.steps.postprocessed(row) for row in self.run(self._inferred, inputs)]

    def _inferred(self, inputs: Tensor) -> Tensor:
        return self.steps.inferred(inputs, self.network)

    @torch.inference_mode()
    def __call__(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """A row of outputs for each image of RGB bytes."""
        rows = [row for batch in batches(images, self.batch_size) for row in self.predict(self.steps.inputs(batch))]
        if not rows:
            raise GasError("No image was given.")
        return np.stack([np.asarray(row, np.float32) for row in rows])

    def prepare_batch(self, batch: Mapping[str, Tensor], *_: object) -> tuple[Tensor, Tensor]:
        """For MONAI's evaluators, which would leave the images in float32."""
        return as_batch(list(batch["image"])).to(self.device, self.dtype), batch["label"]
