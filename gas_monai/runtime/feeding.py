"""Keeps a GPU busy: many threads hand it their tensors, and those that wait for the same network become one batch."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]
_BATCHES_IN_FLIGHT = 2  # one is computed while the last is copied back


@dataclass(eq=False)
class _Request:
    network: Network
    inputs: Tensor
    batch_size: int
    outputs: Future[Tensor] = field(default_factory=Future)

    @property
    def kind(self) -> object:
        return self.network, self.inputs.shape[1:], self.inputs.dtype


class Feeder:
    """Nothing waits for a batch to fill, so a lone caller is served at once, and batches grow as the GPU falls behind.

    Networks run in the feeder's own threads and on the default stream, so the GPU holds the feature maps of two
    batches however many threads feed it. Copies have a stream each way, and overlap with the networks.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._lock = device, threading.Lock()
        self._waiting: list[_Request] = []
        self._threads = ThreadPoolExecutor(_BATCHES_IN_FLIGHT, "feeder")
        if device.type == "cuda":
            self._uploads, self._downloads = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def __call__(self, network: Network, inputs: Tensor, batch_size: int) -> Tensor:
        """`network(inputs)`, from and to the host's memory. It must treat each row alone, unless `batch_size` is 1."""
        request = _Request(network, self._upload(inputs), batch_size)
        with self._lock:
            self._waiting.append(request)
        self._threads.submit(self._run_a_batch)
        return request.outputs.result()

    def _take_a_batch(self) -> list[_Request]:
        """The oldest request, and those like it that fit. None are left if an earlier batch took them along."""
        with self._lock:
            batch, rows = self._waiting[:1], 0
            for request in self._waiting[1:]:
                fits = len(batch[0].inputs) + rows + len(request.inputs) <= batch[0].batch_size
                if fits and request.kind == batch[0].kind:
                    batch.append(request)
                    rows += len(request.inputs)
            self._waiting = [request for request in self._waiting if request not in batch]
        return batch

    @torch.inference_mode()
    def _run_a_batch(self) -> None:
        if not (batch := self._take_a_batch()):
            return
        inputs = [request.inputs for request in batch]
        try:
            outputs = self._download(batch[0].network(torch.cat(inputs) if len(batch) > 1 else inputs[0]))
            parts = outputs.split([len(rows) for rows in inputs]) if len(batch) > 1 else (outputs,)
        except BaseException as error:  # or its callers would wait for ever
            for request in batch:
                request.outputs.set_exception(error)
        else:
            for request, part in zip(batch, parts, strict=True):
                request.outputs.set_result(part)

    def _upload(self, tensor: Tensor) -> Tensor:
        if self._device.type != "cuda":
            return tensor.to(self._device)
        with torch.cuda.device(self._device), torch.cuda.stream(self._uploads):
            copy = tensor.pin_memory().to(self._device, non_blocking=True)
            _wait_for(self._uploads)
        copy.record_stream(torch.cuda.default_stream(self._device))
        return copy

    def _download(self, tensor: Tensor) -> Tensor:
        if self._device.type != "cuda":
            return tensor.cpu()
        with torch.cuda.device(self._device):
            _wait_for(torch.cuda.default_stream(self._device))
            with torch.cuda.stream(self._downloads):
                copy = tensor.to("cpu", non_blocking=True)  # which torch makes in pinned memory
                _wait_for(self._downloads)
        return copy


def _wait_for(stream: torch.cuda.Stream) -> None:
    """Asleep. A stream's own `synchronize` would spin on a core that could be decoding."""
    stream.record_event(torch.cuda.Event(blocking=True)).synchronize()


@cache
def feeder_of(device: torch.device) -> Feeder:
    return Feeder(device)
