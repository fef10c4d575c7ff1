"""A training run's folder, checkpoints, resumption and tracking: the same for all three bundles."""

import logging
import math
import secrets
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from torch import nn

from gas_monai import __version__
from gas_monai.errors import GasError
from gas_monai.files import exclusive, read_record, write_json
from gas_monai.ownership import not_ours
from gas_monai.runtime.store import RUNS_FOLDER, store_folder
from gas_monai.runtime.weights import read_card, save_tensors, save_weights
from gas_monai.slides.writer import save_png
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import data_digest, describe_patients
from gas_monai.training import distributed
from gas_monai.training.resuming import refuse_another_run
from gas_monai.training.tracking import TrackedRun

CHECKPOINT_FORMAT = 2
_PROGRESS_EVERY_S = 60.0
_CHECKPOINT_EVERY_S = 5.0

log = logging.getLogger(__name__)


class TrainingRun:
    """Under torchrun only the first process writes; the others' calls to log or save do nothing.

    The patients of the `training` and `validation` rows go into the card, with those of any `weights` to start from.
    """

    def __init__(
        self,
        bundle: str,
        config: Mapping[str, Any],
        output_dir: str | None = None,
        resume: bool = False,
        seed: int = 0,
        tracking_dir: str | None = None,
        parent_run_id: str | None = None,
        bundle_root: str | None = None,
        training: Sequence[Entry] = (),
        validation: Sequence[Entry] = (),
        weights: str | None = None,
    ) -> None:
        self.bundle, self._config, self._resume, self._seed = bundle, config, resume, seed
        name = f"{bundle}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.folder = Path(output_dir) if output_dir else RUNS_FOLDER / distributed.from_first(name)
        self._tracking_dir = Path(tracking_dir) if tracking_dir else store_folder(bundle_root)
        self._parent_run_id, self._rows, self._start = parent_run_id, (training, validation), weights
        self._record = self.folder / "run.json"
        self._patients: list[dict[str, Any]] = []
        self._checkpoint = self.folder / "checkpoint.pt"
        self._tracked: TrackedRun | None = None
        self._step = 0
        self._refuse_to_overwrite()

    def _refuse_to_overwrite(self) -> None:
        if self._resume and not self._record.is_file():
            raise GasError(f"{self.folder}: holds no run to resume. Name the run's folder with --output_dir.")
        if not self._resume and (self._checkpoint.exists() or (self.folder / "model.pt").exists()):
            raise GasError(f"{self.folder}: already holds a run. Pass --resume true, or another --output_dir.")
        for file, key in ((self._record, "mlflow_run_id"), (self.folder / "model.json", "bundle")):
            if not self._resume and file.exists() and key not in read_record(file):
                raise not_ours(file)

    def fit(self, trainer: Any, **parts: Any) -> Path:
        """Trains. `parts` are the objects whose `state_dict` makes up a checkpoint."""
        data = data_digest(*self._rows)
        with ExitStack() as stack:
            if distributed.rank() == 0:
                stack.enter_context(exclusive(self._checkpoint))
                self._refuse_to_overwrite()  # another run may have held the folder until now
            started = read_record(self._record) if self._resume else {}
            refuse_another_run(self._record, started, self._config, data)
            finished = self._resume and self._checkpoint.is_file() and self._restore(trainer, parts)
            if distributed.rank() == 0:
                stack.enter_context(_stopping_on_sigterm())
                self._tracked = stack.enter_context(self._start_tracking(started, data).active())
                self._tracked.log_config(self._config)
                self._tracked.log_dataset(data, "training")
            distributed.keep_in_step(parts.values())
            self._attach(trainer, parts)
            if self._tracked:
                _report_progress(trainer)
            if not finished:
                trainer.run()
            if self._tracked:
                self._tracked.log_model(self.folder, ("model.pt", "model.json"))
                log.info("The weights are in %s (MLflow run runs:/%s).", self.folder, self._tracked.id)
        return self.folder

    def _start_tracking(self, started: Mapping[str, Any], data: str) -> TrackedRun:
        inherited = read_card(self._start).get("patients", []) if self._start and not started else []
        own = [describe_patients(*self._rows)] if any(self._rows) else []
        self._patients = started.get("patients", inherited + own)
        run_id = started.get("mlflow_run_id")
        tracked = TrackedRun(self._tracking_dir, self.bundle, self.folder.name, run_id, self._parent_run_id)
        record = {"mlflow_run_id": tracked.id, "version": __version__, "data": data, "config": self._config}
        write_json(self._record, record | {"patients": self._patients})
        return tracked

    def _restore(self, trainer: Any, parts: Mapping[str, Any]) -> bool:
        """Returns whether nothing is left to train."""
        try:
            saved = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
            if saved["format"] > CHECKPOINT_FORMAT:
                raise GasError(f"{self._checkpoint}: was saved by a newer gas-monai. Upgrade it.")
            for name, part in parts.items():
                part.load_state_dict(saved["parts"][name])
        except (RuntimeError, KeyError, ValueError) as error:
            raise GasError(
                f"{self._checkpoint}: is damaged or does not fit these settings. Resume with those in run.json."
            ) from error
        trainer.state.epoch = self._step = saved["epoch"]
        trainer.state.iteration = saved["epoch"] * trainer.state.epoch_length
        return bool(saved["stopped_early"] or saved["epoch"] >= trainer.state.max_epochs)

    def _attach(self, trainer: Any, parts: Mapping[str, Any]) -> None:
        losses: defaultdict[str, list[float]] = defaultdict(list)
        last_saved = -math.inf
        trainer.logger.addFilter(_is_not_an_echo)

        @trainer.on(Events.EPOCH_STARTED)
        def reseed() -> None:
            # Randomness follows from the epoch, so a resumed run equals an unbroken one.
            torch.manual_seed(
                int(np.random.SeedSequence([self._seed, trainer.state.epoch, distributed.rank()]).generate_state(1)[0])
            )
            trainer.data_loader.set_epoch(trainer.state.epoch)
            self._step = trainer.state.epoch
            losses.clear()

        @trainer.on(Events.ITERATION_COMPLETED)
        def collect() -> None:
            for name, value in trainer.state.output.items():
                if name.startswith("loss"):
                    losses[name].append(float(value.detach()))
                    if not math.isfinite(losses[name][-1]):
                        raise GasError(f"{name} is no longer finite in epoch {self._step}. Lower --learning_rate.")

        @trainer.on(Events.EPOCH_COMPLETED)
        def finish_epoch() -> None:
            nonlocal last_saved
            state = trainer.state
            trainer.should_terminate = distributed.from_first(trainer.should_terminate)
            means = {name: float(np.mean(values)) for name, values in losses.items()}
            self.log_metrics(means)
            if not self._tracked:
                return
            is_last = trainer.should_terminate or state.epoch == state.max_epochs
            if is_last or time.monotonic() - last_saved > _CHECKPOINT_EVERY_S:
                figures = ", ".join(f"{name} {value:.4g}" for name, value in (means | state.metrics).items())
                log.info("Epoch %d/%d: %s", state.epoch, state.max_epochs, figures)
                progress = {
                    "format": CHECKPOINT_FORMAT,
                    "epoch": state.epoch,
                    "stopped_early": trainer.should_terminate,
                }
                save_tensors(
                    self._checkpoint, progress | {"parts": {name: p.state_dict() for name, p in parts.items()}}
                )
                last_saved = time.monotonic()

    @property
    def kept_so_far(self) -> Path | None:
        """The weights that the run being resumed has kept."""
        return self.folder / "model.pt" if self._resume and (self.folder / "model.pt").is_file() else None

    @property
    def writes(self) -> bool:
        return self._tracked is not None

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        if self._tracked:
            self._tracked.log_metrics(metrics, self._step)

    def log_picture(self, pixels: np.ndarray, synthetic: bool = False) -> None:
        if self._tracked:
            path = self.folder / "previews" / f"epoch-{self._step:04d}.png"
            save_png(path, pixels, synthetic)
            self._tracked.log_file(path, "previews")

    def keep(self, network: nn.Module, **facts: Any) -> None:
        """Makes `network` the run's result."""
        if self._tracked:
            save_weights(network, self.folder, self.bundle, epoch=self._step, **facts, patients=self._patients)


def _report_progress(trainer: Any) -> None:
    """A line a minute, so that a scheduler's log shows a long epoch to be alive."""
    first_step, started = trainer.state.iteration, time.monotonic()
    last_line = started

    @trainer.on(Events.ITERATION_COMPLETED)
    def report() -> None:
        nonlocal last_line
        state, now = trainer.state, time.monotonic()
        if now - last_line >= _PROGRESS_EVERY_S:
            last_line, steps = now, state.max_epochs * state.epoch_length
            minutes = (now - started) / (state.iteration - first_step) * (steps - state.iteration) / 60
            loss = float(state.output["loss"].detach())
            log.info("Step %d/%d: loss %.4g, about %d min left.", state.iteration, steps, loss, math.ceil(minutes))


def _is_not_an_echo(record: logging.LogRecord) -> bool:
    """Ignite logs each exception, and then raises it."""
    return "terminating due to exception" not in record.getMessage()


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Schedulers end a job with SIGTERM; as an exception it lets the run be marked failed."""

    def stop(*_: object) -> None:
        raise GasError("Training was told to stop. Continue it with --resume true.")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
