"""Decoding in a process of its own, so that a crash in a decoder's native code costs one slide and not the program.

Requests go over sockets, one for each thread that is reading, and pixels come back through shared memory.
"""

from __future__ import annotations

import itertools
import mmap
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

import numpy as np

from gas_monai import process
from gas_monai.errors import GasError, OutOfMemoryError, expected_cause
from gas_monai.geometry import Region
from gas_monai.slides.backends.base import Backend

_PIECE_PX = 3072
_SHARED_BYTES = 3 * _PIECE_PX**2  # only the pages in use take memory
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
Source = tuple[int, Path, bool]  # a key for one opening of a file, the file, and whether cuCIM may read it

_home = os.getpid()
_keys = itertools.count()
_holders: list[None] = []
_starting, _retrying = threading.Lock(), threading.Lock()
_decoders: dict[int, _Decoder] = {}  # by the process that owns it, since a fork must not share its parent's


def is_isolating() -> bool:
    """In our own programs and in cohorts; but not in a data loader's forked workers, which are expendable."""
    return os.name == "posix" and os.getpid() == _home and (process.is_ours() or bool(_holders))


@contextmanager
def isolating() -> Iterator[None]:
    _holders.append(None)
    try:
        yield
    finally:
        _holders.pop()


def shared_decoder() -> _Decoder:
    """Starts one if none is running, and does not wait for it."""
    with _starting:
        decoder = _decoders.get(os.getpid())
        if decoder is None or decoder.process.poll() is not None:
            decoder = _decoders[os.getpid()] = _Decoder()
        return decoder


class _CrashError(Exception):
    pass


class _Decoder:
    """The other process, which ends when this end of its socket closes."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        self._idle: deque[tuple[Connection, mmap.mmap]] = deque()
        self.unused_keys: deque[int] = deque()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(os.path.abspath, sys.path)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is ours to handle
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )

    def _new_line(self) -> tuple[Connection, mmap.mmap]:
        ours, theirs = socket.socketpair()
        with theirs, _nameless_file() as file:
            file.truncate(_SHARED_BYTES)
            socket.send_fds(self._control, [b"."], [theirs.fileno(), file.fileno()])
            ours.setblocking(True)
            return Connection(ours.detach()), mmap.mmap(file.fileno(), _SHARED_BYTES)

    def ask(self, source: Source, level: int = 0, region: Region | None = None) -> Any:
        """The pixels of a region, or without one the file's header."""
        try:
            line, shared = next(_drained(self._idle), None) or self._new_line()
            line.send((list(_drained(self.unused_keys)), source, level, region))
            answer = line.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            raise _CrashError(signal.strsignal(-status) if status < 0 else f"exit status {status}") from None
        if answer is None and region:
            answer = _pixels_in(shared, region).copy()
        self._idle.append((line, shared))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._control.close()
        self.process.kill()
        self.process.wait()


def _nameless_file() -> IO[bytes]:
    """In memory where that can be had. A container's /dev/shm is too small."""
    return os.fdopen(os.memfd_create("pixels"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _drained(queue: deque[Any]) -> Iterator[Any]:
    with suppress(IndexError):
        while True:
            yield queue.pop()


def _pixels_in(shared: mmap.mmap, region: Region) -> np.ndarray:
    return np.ndarray((region.height, region.width, 3), np.uint8, shared)


def _forget(key: int) -> None:
    """Only notes it for the next request, since the garbage collector may call this at any moment."""
    if decoder := _decoders.get(os.getpid()):
        decoder.unused_keys.append(key)


class IsolatedBackend(Backend):
    def __init__(self, path: Path, use_cucim: bool) -> None:
        self._source, self._crash = (next(_keys), path.absolute(), use_cucim), ""
        self._forget = weakref.finalize(self, _forget, self._source[0])
        super().__init__(**self._ask())

    def read(self, level: int, region: Region) -> np.ndarray:
        if region.area <= _PIECE_PX**2:
            return self._ask(level, region)
        pixels = np.empty((region.height, region.width, 3), np.uint8)
        for piece in region.split(_PIECE_PX):
            pixels[piece.within(region)] = self._ask(level, piece)
        return pixels

    def _ask(self, level: int = 0, region: Region | None = None) -> Any:
        if not self._crash:
            with suppress(_CrashError):
                return shared_decoder().ask(self._source, level, region)
        with _retrying:  # alone, since another slide may have been to blame
            if not self._crash:
                try:
                    with closing(_Decoder()) as alone:
                        return alone.ask(self._source, level, region)
                except _CrashError as crash:
                    self._crash = str(crash)
        if self._crash == signal.strsignal(signal.SIGKILL):  # as the system does to get memory back
            raise MemoryError
        raise GasError(f"{self._source[1]}: its decoder crashed ({self._crash}). Copy, export or scan the slide again.")

    def close(self) -> None:
        self._forget()


def serve(control: int) -> None:
    """The other process."""
    process.take_over()
    sys.modules["cupy"] = None  # type: ignore[assignment]  # cuCIM decodes without it, and it is slow to import
    from gas_monai.slides.backends.choice import open_backend

    backends: dict[int, Backend] = {}

    def answer(source: Source, level: int, region: Region | None, shared: mmap.mmap) -> object:
        try:
            backend = backends.get(source[0]) or backends.setdefault(source[0], open_backend(*source[1:]))
            if region is None:
                return backend.header
            backend.read_into(level, region, _pixels_in(shared, region))
        except Exception as error:  # a library's own might not pickle
            if isinstance(expected_cause(error), OutOfMemoryError):
                return MemoryError()
            return (GasError if isinstance(error, GasError) else RuntimeError)(str(error))
        return None

    def attend(line: Connection, shared: mmap.mmap) -> None:
        with suppress(EOFError, ConnectionError), line:
            while True:
                unused_keys, *request = line.recv()
                for key in unused_keys:
                    backends.pop(key, None)  # it closes once the last read of it has ended
                line.send(answer(*request, shared))  # type: ignore[call-arg]

    channel = socket.socket(fileno=control)
    try:
        while descriptors := socket.recv_fds(channel, 1, 2)[1]:
            line, shared = Connection(descriptors[0]), mmap.mmap(descriptors[1], _SHARED_BYTES)
            os.close(descriptors[1])
            threading.Thread(target=attend, args=(line, shared), daemon=True).start()
    finally:
        os._exit(0)
