"""Whole-slide work in the background: one job at a time, with progress, cancel, and precedence for clicks."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from gas_monai.progress import PROGRESS_LISTENER
from gas_monai.viewer.refusals import Conflict

_MAX_WAITING = 16
_MAX_REMEMBERED = 48

log = logging.getLogger(__name__)


class _Cancelled(Exception):
    pass


@dataclass
class Job:
    state: str = "waiting"  # then running, and done, failed or cancelled
    done: int = 0
    total: int = 0
    problem: str = ""
    result: Any = None
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")


def _lower_priority() -> None:
    """Linux schedules each thread by its own niceness, and the threads that this one starts inherit it."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 10)


class Jobs:
    def __init__(self, describe: Callable[[BaseException], str]) -> None:
        self._describe = describe
        self._jobs: dict[Hashable, Job] = {}
        self._worker = ThreadPoolExecutor(1, initializer=_lower_priority)
        self._changed = threading.Condition()
        self._clicks = 0

    def get(self, key: Hashable) -> Job | None:
        return self._jobs.get(key)

    def start(self, key: Hashable, work: Callable[[], Any], again: bool = False) -> Job:
        with self._changed:
            job = self._jobs.get(key)
            if job and not job.stop.is_set() and (job.is_active or (job.state == "done" and not again)):
                return job
            if sum(other.is_active for other in self._jobs.values()) >= _MAX_WAITING:
                raise Conflict(f"{_MAX_WAITING} jobs are waiting already. Try again when some have finished.")
            for old in [old for old, other in self._jobs.items() if not other.is_active][:-_MAX_REMEMBERED]:
                del self._jobs[old]
            job = self._jobs[key] = Job()
        self._worker.submit(self._run, job, work)
        return job

    def cancel(self, key: Hashable) -> None:
        if (job := self._jobs.get(key)) and job.is_active:
            job.stop.set()
            if job.state == "waiting":
                job.state = "cancelled"

    @contextmanager
    def precedence(self) -> Iterator[None]:
        """Background work pauses while this is held."""
        with self._changed:
            self._clicks += 1
        try:
            yield
        finally:
            with self._changed:
                self._clicks -= 1
                self._changed.notify_all()

    def _run(self, job: Job, work: Callable[[], Any]) -> None:
        def advance(done: int, total: int) -> None:
            job.done, job.total = done, total
            with self._changed:
                self._changed.wait_for(lambda: not self._clicks)
            if job.stop.is_set():
                raise _Cancelled

        PROGRESS_LISTENER.set(advance)
        try:
            job.state = "running"
            advance(0, 0)
            job.result, job.state = work(), "done"
        except _Cancelled:
            job.state = "cancelled"
        except Exception as error:  # the reader is told, and the next job runs
            log.debug("A background job failed.", exc_info=True)
            job.problem, job.state = self._describe(error), "failed"

    def close(self) -> None:
        for key in list(self._jobs):
            self.cancel(key)
        self._worker.shutdown(cancel_futures=True)
