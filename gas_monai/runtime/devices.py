"""Where networks run, and in which precision."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing

import cv2
import torch

from gas_monai.errors import GasError
from gas_monai.parallel import Item, Result, thread_map
from gas_monai.process import release_freed_memory

_MAX_NETWORK_THREADS = 4  # each holds about 200 MB of feature maps


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The one place that decides between a GPU and the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise GasError(f"{name!r} is not a device. Use auto, cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise GasError(f"The device {name} is not available here. Use --device cpu.")
    return device


def pick_precision(device: torch.device, precision: str = "auto") -> str:
    """`auto` is bfloat16 where the hardware multiplies it natively, at twice the rate of float32."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise GasError(f"{precision!r} is not a precision. Use auto, float32 or bfloat16.")
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        precision = "bfloat16" if native else "float32"
    return precision


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=pick_precision(device, precision) == "bfloat16")


def network_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """`thread_map` for work that reads, runs a network and writes. Whole items to a core waste the least."""
    threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    workers = min(threads, _MAX_NETWORK_THREADS)

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call resets its count, which must not come later
        torch.set_num_threads(threads // workers)

    release_freed_memory()  # what finding the tissue freed would otherwise add to the workers' peak
    cv2.setNumThreads(0)
    try:
        with closing(thread_map(function, items, workers, take_share)) as results:
            yield from results
    finally:
        torch.set_num_threads(threads)
        cv2.setNumThreads(opencv_threads)
