"""Whole-slide work in the background, with progress and cancel. What is less urgent pauses for what is more."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch

from gas_monai.progress import PROGRESS_LISTENER
from gas_monai.viewer.refusals import Conflict

_MAX_ASKED = 16
_MAX_RESULTS = 48

log = logging.getLogger(__name__)


class Lane(IntEnum):
    """Each runs one job at a time. The most urgent is first."""

    VERDICT = 1
    ASKED = 2
    UNASKED = 3


class _Cancelled(Exception):
    pass


@dataclass
class Job:
    work: Callable[[], Any] = lambda: None
    lane: Lane = Lane.ASKED
    needs: Future[Any] | None = None
    rank: float = 0  # the lowest of a lane goes first
    state: str = "waiting"  # then running, and done, failed or cancelled
    done: int = 0
    total: int = 0
    problem: str = ""
    result: Any = None

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def lacks_model(self) -> bool:
        return self.needs is not None and not self.needs.done()


class Loader[Model]:
    """Loads a model on a thread of its own, so that a stalled download holds up only what needs it."""

    def __init__(self, load: Callable[[], Model]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._future: Future[Model] | None = None

    @property
    def loaded(self) -> Model | None:
        future = self._future
        return future.result() if future and future.done() and not future.exception() else None

    def start(self) -> Future[Model]:
        """Tries again if the last try failed."""
        with self._lock:
            if self._future is None or (self._future.done() and self._future.exception()):
                self._future = Future()
                threading.Thread(target=self._run, args=(self._future,), daemon=True).start()
            return self._future

    def _run(self, future: Future[Model]) -> None:
        try:
            future.set_result(self._load())
        except Exception as error:  # whoever needs the model is told
            future.set_exception(error)

    def __call__(self) -> Model:
        return self.start().result()


def _lower_priority() -> None:
    """Linux schedules each thread by its own niceness, and the threads that this one starts inherit it."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 10)


class Jobs:
    def __init__(self, describe: Callable[[BaseException], str]) -> None:
        self._describe = describe
        self._jobs: dict[Hashable, Job] = {}
        self._running: dict[Lane, Job] = {}
        self._changed = threading.Condition()
        self._clicks, self._is_closed = 0, False
        threads = torch.get_num_threads()
        self._workers = [threading.Thread(target=self._serve, args=(lane, threads), daemon=True) for lane in Lane]
        for worker in self._workers:
            worker.start()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            yield
            self._changed.notify_all()

    def get(self, key: Hashable) -> Job | None:
        return self._jobs.get(key)

    def start(self, key: Hashable, job: Job) -> None:
        """A job that is under way, or has its result, stays; one that waits moves up if `job` is more urgent."""
        with self._changing():
            if (old := self._jobs.get(key)) and (old.is_active or old.result is not None):
                if old.state == "waiting" and job.lane < old.lane:
                    old.lane, old.rank = job.lane, job.rank
                return
            asked = sum(other.is_active and other.lane is Lane.ASKED for other in self._jobs.values())
            if job.lane is Lane.ASKED and asked >= _MAX_ASKED:
                raise Conflict(f"{_MAX_ASKED} jobs are waiting already. Try again when some have finished.")
            finished = [other for other, its in self._jobs.items() if its.state == "done"]
            for forgotten in (key, *finished[:-_MAX_RESULTS]):
                self._jobs.pop(forgotten, None)
            self._jobs[key] = job
        if job.needs:
            job.needs.add_done_callback(self._wake)

    def _wake(self, _: object) -> None:
        with self._changed:
            self._changed.notify_all()

    def cancel(self, key: Hashable) -> None:
        with self._changing():
            if (job := self._jobs.get(key)) and job.is_active:
                job.state = "cancelled"

    def progress(self, job: Job | None) -> dict[str, Any]:
        """`waits_for` is `model` or `jobs` while one of those holds the job up."""
        if job is None:
            return {"state": "none"}
        is_queued = job.state == "waiting" or self._is_outranked(job)
        waits_for = "model" if job.lacks_model else "jobs" if is_queued else ""
        facts = {key: getattr(job, key) for key in ("state", "done", "total", "problem")}
        return facts | {"waits_for": waits_for if job.is_active else ""}

    def _is_outranked(self, job: Job) -> bool:
        return any(other.is_active and lane < job.lane for lane, other in self._running.copy().items())

    @contextmanager
    def precedence(self) -> Iterator[None]:
        """Background work pauses while this is held."""
        with self._changed:
            self._clicks += 1
        try:
            yield
        finally:
            with self._changing():
                self._clicks -= 1

    def _next(self, lane: Lane) -> Job | None:
        waiting = (job for job in self._jobs.values() if (job.lane, job.state) == (lane, "waiting"))
        return min((job for job in waiting if not job.lacks_model), key=lambda job: job.rank, default=None)

    def _serve(self, lane: Lane, threads: int) -> None:
        _lower_priority()
        torch.get_num_threads()  # a thread's first call resets its count, which must not come later
        while True:
            with self._changing():
                self._changed.wait_for(lambda: self._is_closed or self._next(lane))
                if self._is_closed or not (job := self._next(lane)):
                    return
                job.state, self._running[lane] = "running", job
            torch.set_num_threads(threads)
            state = self._run(job)
            with self._changing():
                job.state = state if job.is_active else job.state
                del self._running[lane]

    def _run(self, job: Job) -> str:
        def advance(done: int, total: int) -> None:
            job.done, job.total = done, total
            with self._changed:
                self._changed.wait_for(lambda: not (job.is_active and (self._clicks or self._is_outranked(job))))
            if not job.is_active:
                raise _Cancelled

        PROGRESS_LISTENER.set(advance)
        try:
            if job.needs:
                job.needs.result()
            advance(0, 0)
            result = job.work()
            job.result = result if job.is_active else None
            return "done"
        except _Cancelled:
            return "cancelled"
        except Exception as error:  # the reader is told, and the next job runs
            log.debug("A background job failed.", exc_info=True)
            job.problem = self._describe(error)
            return "failed"

    def close(self) -> None:
        with self._changing():
            self._is_closed = True
            for key in list(self._jobs):
                self.cancel(key)
        for worker in self._workers:
            worker.join()
