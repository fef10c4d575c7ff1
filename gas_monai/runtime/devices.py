"""Which devices can be used, in which precision, and by how many threads."""

import logging
import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import cache

import cv2
import torch

from gas_monai.errors import GasError
from gas_monai.parallel import core_count, thread_map
from gas_monai.process import release_freed_memory

_MAX_NETWORK_THREADS = 4  # each holds about 200 MB of feature maps
_MAX_FEEDING_THREADS = 32  # each holds a block of pixels, and they all share Python's lock

log = logging.getLogger(__name__)


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


@cache
def gpu_fault(index: int) -> str | None:
    """Why torch cannot use a card that the driver lists. It calls some available that it has no code for."""
    try:
        with warnings.catch_warnings(action="ignore"):  # each says at length what the error does
            torch.ones(1, device=f"cuda:{index}").add_(1).item()
    except RuntimeError as error:
        cause, build = str(error).partition("\n")[0], f"torch {torch.__version__}"
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(index)
            return (
                f"the {torch.cuda.get_device_name(index)} is sm_{major}{minor}, but {build} has code only for "
                f"{', '.join(torch.cuda.get_arch_list())}. Install a build of torch for a CUDA that supports the card"
            )
        if "too old" in cause or "insufficient" in cause:
            return (
                f"NVIDIA's driver is too old for {build}, which needs CUDA {torch.version.cuda}. "
                "Update the driver, or install a build of torch for an older CUDA"
            )
        return cause.rstrip(".")
    return None


@cache
def _warn_once(fault: str | None) -> None:
    log.warning("The CPU is used, because the GPU cannot be: %s.", fault)


def _best_device() -> torch.device:
    cards = sorted(range(torch.cuda.device_count()), key=lambda index: index != _current_card())
    for index in cards:
        if not gpu_fault(index):
            return torch.device("cuda", index)
    if cards:
        _warn_once(gpu_fault(cards[0]))
    return torch.device("cpu")


def _current_card() -> int:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The one place that decides between a GPU and the CPU. A card gets its number, which then holds in any thread."""
    if name == "auto":
        return _best_device()
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise GasError(f"{name!r} is not a device. Use auto, cpu, cuda, cuda:N or mps.") from error
    counts = {"cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if device.type in counts and (device.index or 0) >= counts[device.type]():
        raise GasError(f"The device {name} is not available here. Use --device cpu.")
    if device.type == "cuda":
        device = torch.device("cuda", _current_card() if device.index is None else device.index)
        if fault := gpu_fault(device.index):
            raise GasError(f"The device {name} cannot be used: {fault}. Or use --device cpu.")
    return device


def pick_precision(device: torch.device, precision: str = "auto") -> str:
    """`auto` is bfloat16 where the hardware multiplies it natively, and on other GPUs float16 where that is fast."""
    if precision not in ("auto", "float32", "bfloat16", "float16"):
        raise GasError(f"{precision!r} is not a precision. Use auto, float32, bfloat16 or float16.")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    if device.type == "mps":
        return "float16"
    return "bfloat16" if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else "float32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """For training, which never uses float16: small gradients would vanish in it."""
    if precision == "float16":
        raise GasError("Training cannot use float16. Use the precision auto, float32 or bfloat16.")
    return torch.autocast(device.type, torch.bfloat16, enabled=pick_precision(device, precision) == "bfloat16")


def by_device[Result](name: str | torch.device, cpu: Result, gpu: Result) -> Result:
    """For a config whose setting depends on where it runs."""
    return gpu if is_accelerator(pick_device(name)) else cpu


def network_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], device: torch.device | None = None
) -> Generator[Result, None, None]:
    """`thread_map` for work that reads, runs a network on `device` and writes. Whole items to a core waste the least.

    On a CPU the workers share torch's threads. For a GPU they only decode and encode, so torch's count is no limit,
    and there are two to a core, since each waits for the GPU part of the time.
    """
    threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    if device is not None and is_accelerator(device):
        workers, share = min(2 * core_count(), _MAX_FEEDING_THREADS), 1
    else:
        workers = min(threads, _MAX_NETWORK_THREADS)
        share = threads // workers

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call resets its count, which must not come later
        torch.set_num_threads(share)

    release_freed_memory()  # what finding the tissue freed would otherwise add to the workers' peak
    cv2.setNumThreads(0)
    try:
        with closing(thread_map(function, items, workers, take_share)) as results:
            yield from results
    finally:
        torch.set_num_threads(threads)
        cv2.setNumThreads(opencv_threads)
