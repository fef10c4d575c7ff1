"""Changes to the whole process. Our own programs ask for them; a notebook or a host application never gets them."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_is_ours = False


def take_over() -> None:
    """glibc hands each large tensor back to the kernel, and faulting it in again costs as much as computing it."""
    global _is_ours
    _is_ours = True
    if _HAS_GLIBC:
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, megabytes in ((trim_threshold, 256), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


def is_ours() -> bool:
    return _is_ours


@contextmanager
def environment(**variables: str | None) -> Iterator[None]:
    """Sets those that have a value, for the length of the block."""
    before = {name: os.environ.get(name) for name, value in variables.items() if value}
    os.environ.update({name: value for name, value in variables.items() if value})
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def release_freed_memory() -> None:
    """Changes no setting, so it is safe in any process."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
