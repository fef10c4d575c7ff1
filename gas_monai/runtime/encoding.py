"""Runs a bundle's four steps on items: `preprocessing`, `inferer`, `network` and `postprocessing`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor, nn

from gas_monai.errors import GasError
from gas_monai.networks.encoders import to_tensor
from gas_monai.runtime.devices import pick_device, pick_precision

Item = TypeVar("Item")
Transform = Callable[[dict[str, Any]], Mapping[Any, Any]]


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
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

    def predictions(self, inputs: Tensor, network: Callable[[Tensor], Tensor]) -> Tensor:
        return (self.inferer(inputs, network) if self.inferer else network(inputs)).float().cpu()

    def postprocessed(self, prediction: Tensor) -> Any:
        return self.postprocessing({"pred": prediction})["pred"] if self.postprocessing else prediction

    def outputs(self, inputs: Tensor, network: Callable[[Tensor], Tensor]) -> list[Any]:
        return [self.postprocessed(row) for row in self.predictions(inputs, network)]


class BatchRunner:
    """A frozen network over many tiles, in batches and in the device's fastest precision."""

    def __init__(
        self,
        network: nn.Module,
        device: torch.device | str = "auto",
        precision: str = "auto",
        steps: Steps | None = None,
    ) -> None:
        self.device, self.steps = pick_device(device), steps or Steps()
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
        """A row of outputs for each image of RGB bytes."""
        rows = []
        for batch in batches(images, self.batch_size):
            rows += self.steps.outputs(self.steps.inputs(batch).to(self.device, self.dtype), self.network)
        if not rows:
            raise GasError("No image was given.")
        return np.stack([np.asarray(row, np.float32) for row in rows])

    def prepare_batch(self, batch: Mapping[str, Tensor], *_: object) -> tuple[Tensor, Tensor]:
        """For MONAI's evaluators, which would leave the images in float32."""
        return as_batch(list(batch["image"])).to(self.device, self.dtype), batch["label"]
