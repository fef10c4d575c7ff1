"""A training run as MLflow tracks it."""

from __future__ import annotations

import logging
import math
import os
import platform
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from gas_monai import __version__
from gas_monai.errors import GasError
from gas_monai.files import exclusive, write_bytes
from gas_monai.runtime.store import STORE, client_for, shown_uri, tracking_uri

_PROCESS_TAG, _HOST_TAG = "gas.process", "gas.host"

log = logging.getLogger(__name__)


def _create_local_store(path: Path) -> None:
    """Elsewhere first: MLflow builds its tables in many steps, and cannot open a store that was left halfway."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        client_for(f"sqlite:///{scratch}/{STORE}").search_experiments()
        write_bytes(path, Path(scratch, STORE).read_bytes())


def _process_mark(pid: int) -> str | None:
    try:
        return f"{pid}:{psutil.Process(pid).create_time():.0f}"
    except psutil.Error:
        return None


class TrackedRun:
    """One MLflow run. `folder` holds the local store, when that is used."""

    def __init__(
        self, folder: Path, experiment: str, name: str, run_id: str | None = None, parent_id: str | None = None
    ) -> None:
        self._folder = folder
        is_local = not os.environ.get("MLFLOW_TRACKING_URI")
        with self._in_turn(is_local), self._explained():
            if is_local and not (folder / STORE).exists():
                _create_local_store(folder / STORE)
            self._client = client_for(tracking_uri(folder))
            experiment_id = self._experiment(folder, experiment)
            self._fail_killed_runs(experiment_id)
            tags = {_HOST_TAG: socket.gethostname(), _PROCESS_TAG: _process_mark(os.getpid())}
            self.is_resumed = run_id is not None and self._has(experiment_id, run_id)
            if run_id is None or not self.is_resumed:
                nesting = {"mlflow.parentRunId": parent_id} if parent_id else {}
                run_id = self._client.create_run(experiment_id, run_name=name, tags=tags | nesting).info.run_id
            self.id: str = run_id
            self._client.update_run(run_id, status="RUNNING")
            for key, value in tags.items():
                self._client.set_tag(run_id, key, value)
        if parent_id is None:
            log.info("MLflow tracks this as runs:/%s in %s", self.id, shown_uri(folder))

    @contextmanager
    def _in_turn(self, is_local: bool) -> Iterator[None]:
        """Two runs that start at once must not both make the store, or the experiment."""
        with ExitStack() as held:
            try:
                held.enter_context(exclusive(self._folder / STORE))
            except GasError as error:
                if is_local:
                    raise GasError(f"{error} MLFLOW_TRACKING_URI can name another store.") from error
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except GasError:
            raise
        except Exception as error:  # MLflow, SQLAlchemy and the network each have their own
            # Their messages can hold the store's password, and whole SQL statements.
            known = re.search(r"disk is full|No space left|disk I/O error|readonly database|is locked", str(error))
            remedy = "Check MLFLOW_TRACKING_URI" if os.environ.get("MLFLOW_TRACKING_URI") else "Check the disk"
            cause = known[0] if known else type(error).__name__
            raise GasError(f"{shown_uri(self._folder)}: MLflow cannot use it ({cause}). {remedy}.") from error

    def _experiment(self, folder: Path, name: str) -> str:
        if found := self._client.get_experiment_by_name(name):
            return str(found.experiment_id)
        is_local = self._client.tracking_uri.startswith("sqlite:")
        return str(self._client.create_experiment(name, (folder.absolute() / "mlruns").as_uri() if is_local else None))

    def _has(self, experiment_id: str, run_id: str) -> bool:
        """A run resumed on another machine, or against another store, is tracked afresh."""
        return run_id.isalnum() and bool(self._client.search_runs([experiment_id], f"attributes.run_id = '{run_id}'"))

    def _fail_killed_runs(self, experiment_id: str) -> None:
        """A killed process cannot close its run, so the next one on the same machine does."""
        for run in self._client.search_runs([experiment_id], "attributes.status = 'RUNNING'"):
            mark = run.data.tags.get(_PROCESS_TAG, "")
            if (
                run.data.tags.get(_HOST_TAG) == socket.gethostname()
                and mark
                and _process_mark(int(mark.split(":")[0])) != mark
            ):
                self._client.set_terminated(run.info.run_id, "FAILED")

    @contextmanager
    def active(self) -> Iterator[TrackedRun]:
        try:
            yield self
        except BaseException:
            with suppress(Exception):  # the first failure is the one to report
                self._client.set_terminated(self.id, "FAILED")
            raise
        with self._explained():
            self._client.set_terminated(self.id, "FINISHED")

    def log_config(self, config: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        plain = {key: str(value) for key, value in config.items() if not isinstance(value, dict | list)}
        parameters = [Param(key, value) for key, value in plain.items() if not value.startswith(("$", "%", "@"))]
        with self._explained():
            self._client.log_dict(self.id, dict(config), "config.json")
            if not self.is_resumed:  # MLflow never changes a parameter
                self._client.log_batch(self.id, params=parameters)

    def log_dataset(self, digest: str, context: str) -> None:
        """The digest alone, which tells whether two runs had the same data and nothing about that data."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        dataset = Dataset(name="manifest", digest=digest, source_type="code", source='{"tags": {}}')
        with self._explained():
            self._client.log_inputs(self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])])
            self._client.set_tag(self.id, "gas.data_digest", digest)

    def log_model(self, folder: Path, files: Iterable[str]) -> None:
        """These files of `folder`, as a model that `mlflow.pyfunc.load_model` loads."""
        from mlflow.models import Model

        with tempfile.TemporaryDirectory() as scratch, self._explained():
            for name in files:
                Path(scratch, name).parent.mkdir(exist_ok=True)
                shutil.copyfile(folder / name, Path(scratch, name))
            Path(scratch, "requirements.txt").write_text(f"gas-monai=={__version__}\n")
            flavour = {"loader_module": "gas_monai.mlflow_model", "python_version": platform.python_version()}
            Model("model", self.id).add_flavor("python_function", **flavour).save(str(Path(scratch, "MLmodel")))
            self._client.log_artifacts(self.id, scratch, "model")

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        entries = [Metric(name, float(value), now, step) for name, value in metrics.items() if math.isfinite(value)]
        with self._explained():
            self._client.log_batch(self.id, metrics=entries)

    def log_file(self, path: Path, folder: str | None = None) -> None:
        with self._explained():
            self._client.log_artifact(self.id, str(path), folder)
