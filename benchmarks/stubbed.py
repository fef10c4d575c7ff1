"""`python -m benchmarks.stubbed FEATURE SLIDE`: the host's part of a run on a GPU, whose networks take no time.

It prints the CPU seconds, with those of the decoder's process, inside the feeding threads and outside them.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil

from gas_monai import api, process
from gas_monai.startup import import_quickly


def _cpu_seconds() -> float:
    ours = psutil.Process()
    return sum(sum(part.cpu_times()[:2]) for part in (ours, *ours.children()))


def main(feature: str, slide: str) -> None:
    process.take_over()
    import_quickly(encodes=feature != "convert")
    import torch

    from gas_monai.generation.conversion import SlideGenerator
    from gas_monai.runtime import devices, feeding

    network_map, take_a_batch, threaded = devices.network_map, feeding.Feeder._take_a_batch, []
    answers: dict[object, torch.Tensor] = {}

    def timed_map(*arguments: Any) -> Iterator[Any]:
        start = _cpu_seconds()
        yield from network_map(*arguments)
        threaded.append(_cpu_seconds() - start)

    def take_stubbed(feeder: feeding.Feeder) -> list[Any]:
        """A tile network answers once for its first tile, and then repeats that."""
        if (batch := take_a_batch(feeder)) and batch[0].batch_size > 1:
            first = batch[0]
            if (kind := first.kind) not in answers:
                answers[kind] = first.network(first.inputs[:1])
            first.network = lambda inputs: answers[kind].expand(len(inputs), *answers[kind].shape[1:])
        return batch

    with (
        mock.patch.multiple(devices, is_accelerator=lambda _: True, network_map=timed_map),
        # The host copies each input into pinned memory. The GPU does the other copies.
        mock.patch.multiple(feeding.Feeder, _upload=lambda _, tensor: tensor.clone(), _take_a_batch=take_stubbed),
        mock.patch.object(SlideGenerator, "forward", lambda _, image: image),
        tempfile.TemporaryDirectory() as output,
    ):
        getattr(api, feature)(slide, output, device="cpu")
    print(json.dumps({"threaded_cpu_s": sum(threaded), "other_cpu_s": _cpu_seconds() - sum(threaded)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
