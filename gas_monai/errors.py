"""Errors that a user can act on. Each message names the file, the cause and the remedy."""

import errno
import re

# How torch, oneDNN, OpenCV, CUDA, the loader and Python's threads say it, where they raise no MemoryError.
_NO_MEMORY = re.compile(
    r"can(no|')t allocate memory|out of memory|not enough memory|insufficient memory|bad_alloc|can't start new thread"
    r"|failed to map segment|could not (create|execute) a primitive$",
    re.IGNORECASE,
)


class GasError(Exception):
    """Base of every expected failure; the command line prints it as one line."""


class MissingScaleError(GasError):
    """A slide whose µm/px is neither in its header nor given."""


class OtherRunError(GasError):
    """An output folder that holds a run of other data or settings."""


class OutOfMemoryError(OSError):
    """Like any OSError it names no slide, so a cohort puts the slide's name before it."""

    def __init__(self, on_gpu: bool = False) -> None:
        where, remedy = ("GPU ", "--device cpu") if on_gpu else ("", "a machine with more")
        super().__init__(f"Ran out of {where}memory. Close other programs or use {remedy}; finished slides are kept.")


def expected_cause(error: BaseException) -> BaseException | None:
    """The GasError or OSError behind `error`, which MONAI's config parser and transforms wrap."""
    chain = [error]
    while chain[-1].__cause__ and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    if any(map(_is_out_of_memory, chain)):  # whatever a handler further up took it for
        return OutOfMemoryError(any("CUDA" in str(link) for link in chain))
    return next((link for link in chain if isinstance(link, GasError | OSError)), None)


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or (not isinstance(error, GasError) and bool(_NO_MEMORY.search(str(error))))


def describe(error: BaseException) -> str:
    """One line for a person to read."""
    cause = expected_cause(error)
    if isinstance(cause, OSError) and cause.strerror:
        text = f"{cause.filename}: {cause.strerror}" if cause.filename else cause.strerror
    else:
        text = str(cause) if cause else f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())
