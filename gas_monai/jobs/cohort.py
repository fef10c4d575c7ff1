"""Runs one job on every slide, here or on a Dask cluster, and carries on past the slides that fail."""

import logging
import pickle
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from gas_monai.errors import GasError, describe, expected_cause
from gas_monai.files import read_record
from gas_monai.jobs.records import was_made_from
from gas_monai.slides.backends.isolated import isolating
from gas_monai.tables.manifest import Entry

log = logging.getLogger(__name__)


class SlideJob(Protocol):
    """Must pickle, since a cluster's workers get a copy."""

    def outputs(self, entry: Entry) -> Sequence[Path]:
        """Every file that the job writes for this slide."""

    def __call__(self, entry: Entry) -> dict[str, Any]:
        """Does the work, unless it is done already, and returns its record."""

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        """One line about a finished slide."""

    def finish(self, done: Sequence[tuple[Entry, dict[str, Any]]]) -> None:
        """Writes whatever covers the whole cohort, as `SharedFiles`. `done` is empty if only a rescan has failed."""


class Cohort:
    def __init__(self, entries: Sequence[Entry], job: SlideJob, scheduler: str | None = None) -> None:
        self.entries, self.job, self.scheduler = entries, job, scheduler

    def run(self) -> list[dict[str, Any]]:
        """The record of each slide. Raises after the last one if any failed."""
        if not self.entries:
            raise GasError("The setting dataset_dir has no default. Pass it as --dataset_dir VALUE.")
        self._drop_own_outputs()
        self._refuse_clashes()
        records: dict[int, dict[str, Any]] = {}
        failures = []
        for index, outcome in self._on_cluster() if self.scheduler else self._here():
            entry = self.entries[index]
            if isinstance(outcome, str):
                failures.append((entry, outcome))
                if len(self.entries) > 1:
                    log.error(outcome)
            else:
                records[index] = outcome
                log.info(self.job.describe(entry, outcome))
        done = [(self.entries[index], records[index]) for index in sorted(records)]
        if done or any(_is_outdated(self.job.outputs(entry)) for entry, _ in failures):
            self.job.finish(done)
        if len(self.entries) == len(failures) == 1:
            raise GasError(failures[0][1])
        if failures:
            names = ", ".join(entry.slide_id for entry, _ in failures[:10]) + (", …" if len(failures) > 10 else "")
            raise GasError(
                f"{len(failures)} of {len(self.entries)} inputs failed ({names}). Mend them and run this again."
            )
        return [record for _, record in done]

    def _drop_own_outputs(self) -> None:
        """Where results lie beside their slides, a rerun finds the converted images among its inputs."""
        inputs = {entry.path.resolve() for entry in self.entries if entry.path}
        made = {
            output.resolve()
            for entry in self.entries
            for output in self.job.outputs(entry)
            if entry.path and output.resolve() in inputs and was_made_from(output, entry.path)
        }
        self.entries = [entry for entry in self.entries if not (entry.path and entry.path.resolve() in made)]

    def _refuse_clashes(self) -> None:
        """Letter case is ignored, as it is on the disks of macOS and Windows."""
        inputs = {str(entry.path.resolve()).casefold(): entry for entry in self.entries if entry.path}
        writers: dict[str, Entry] = {}
        for entry in self.entries:
            for output in self.job.outputs(entry):
                key = str(output.resolve()).casefold()
                if key in inputs:
                    raise GasError(f"{output}: is an input, and is never overwritten. Choose another output.")
                if (other := writers.setdefault(key, entry)) is not entry:
                    raise GasError(
                        f"{other.path or other.slide_id} and {entry.path or entry.slide_id} would both be written to "
                        f"{output}. Rename one, or use separate output folders."
                    )

    def _here(self) -> Iterator[tuple[int, dict[str, Any] | str]]:
        for index, entry in enumerate(self.entries):
            yield index, _attempt(self.job, entry, is_alone=len(self.entries) == 1)

    def _on_cluster(self) -> Iterator[tuple[int, dict[str, Any] | str]]:
        try:
            import cloudpickle
            import dask
            from distributed import Client, KilledWorker, as_completed
        except ImportError as error:
            raise GasError("--scheduler needs Dask. Install the `cluster` extra: pip install '.[cluster]'.") from error
        try:
            client = Client(self.scheduler, timeout=15)
        except (OSError, ValueError) as error:
            raise GasError(
                f"{self.scheduler}: no Dask scheduler answers there. Start `dask scheduler` first."
            ) from error
        with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
            # As a task, the job is sent once and outlives any worker; scattered data would die with its worker.
            job = client.submit(_itself, _Parcel(cloudpickle.dumps(self.job)), pure=False)
            futures = {client.submit(_attempt_far, job, entry, pure=False): i for i, entry in enumerate(self.entries)}
            for future in as_completed(futures):
                try:
                    yield futures[future], future.result()
                except KilledWorker:
                    slide = self.entries[futures[future]].path
                    yield futures[future], f"{slide}: every worker that tried it died. Give the workers more memory."


def _is_outdated(outputs: Sequence[Path]) -> bool:
    return any(read_record(file).get("outdated") for file in outputs if file.suffix == ".json")


class _Parcel:
    """A job as it was before any use. Workers pass it on so, and each puts the networks on a device of its own."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._pickled,)

    @cached_property
    def job(self) -> SlideJob:
        return pickle.loads(self._pickled)


def _itself(parcel: _Parcel) -> _Parcel:
    return parcel


def _attempt_far(parcel: _Parcel, entry: Entry) -> dict[str, Any] | str:
    try:
        job = parcel.job
    except GasError as error:  # this worker lacks the device that was named
        return f"{entry.path or entry.slide_id}: on a worker: {describe(error)}"
    return _attempt(job, entry)


def _attempt(job: SlideJob, entry: Entry, is_alone: bool = False) -> dict[str, Any] | str:
    """The record, or the reason for failure."""
    try:
        with nullcontext() if is_alone else isolating():
            return job(entry)
    except Exception as error:  # whatever one slide does, the rest must finish
        log.debug("%s failed", entry.slide_id, exc_info=True)
        return describe(error) if isinstance(expected_cause(error), GasError) else f"{entry.path}: {describe(error)}"
