"""What the bundles add to MONAI's trainers."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.inferers import Inferer
from torch import nn

from gas_monai.runtime.devices import autocast
from gas_monai.stats.classification import Predictions, point_metrics
from gas_monai.training.run import TrainingRun

log = logging.getLogger(__name__)


class TrainingInferer(Inferer):
    """Calls the network's `method` in mixed precision, where that is native."""

    def __init__(self, method: str, precision: str = "auto") -> None:
        self.method, self.precision = method, precision

    def __call__(self, inputs: Any, network: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with autocast(next(network.parameters()).device, self.precision):
            return getattr(network, self.method)(inputs)


def batch_to_device(batch: Sequence[Any], device: torch.device, *_: object) -> tuple[Any, ...]:
    return tuple(part.to(device) for part in batch)


class LinearDecay:
    """A constant learning rate that falls to 0 over the last `share` of training. It has no state to resume."""

    def __init__(self, optimizer: torch.optim.Optimizer, rate: float, share: float) -> None:
        self._optimizer, self._rate, self._share = optimizer, rate, share

    def attach(self, trainer: Any) -> None:
        trainer.add_event_handler(Events.ITERATION_STARTED, self._set)

    def _set(self, trainer: Any) -> None:
        remaining = 1 - (trainer.state.iteration - 1) / (trainer.state.max_epochs * trainer.state.epoch_length)
        for group in self._optimizer.param_groups:
            group["lr"] = (
                self._rate * group.get("rate_share", 1) * (remaining / self._share if remaining < self._share else 1)
            )


class KeepBest:
    """Keeps the weights that validate best, by loss or by AUROC, and stops `patience` epochs after them.

    It never stops before `min_steps`: a small cohort's epochs are so short that patience runs out before learning.
    """

    def __init__(
        self,
        run: TrainingRun,
        network: nn.Module,
        predict: Callable[[], Mapping[str, Predictions]],
        classes: Sequence[str],
        facts: Mapping[str, Any],
        patience: int,
        by_auroc: bool = False,
        min_steps: int = 0,
    ) -> None:
        self._run, self._network, self._predict = run, network, predict
        self._classes, self._facts, self._patience = classes, facts, patience
        self._by_auroc, self._min_steps = by_auroc, min_steps
        self._state = {"auroc": 0.0, "loss": math.inf, "epoch": 0}
        self._undrawn: Mapping[str, Predictions] = {}

    def state_dict(self) -> dict[str, float]:
        return self._state

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self._state = dict(state)

    def attach(self, trainer: Any) -> None:
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._validate)
        trainer.add_event_handler(Events.COMPLETED, self._report_best)

    def _validate(self, trainer: Any) -> None:
        if not self._run.writes:
            return
        self._network.eval()
        with torch.no_grad():
            sets = self._predict()
        loss = float(np.mean([predictions.log_loss() for predictions in sets.values()]))
        metrics = {"val_loss": loss}
        for name, predictions in sets.items():
            # MLflow allows few characters in a metric's name.
            suffix = "_" + "".join(c if c.isalnum() else "_" for c in name) if len(sets) > 1 else ""
            metrics |= {f"val_{key}{suffix}": value for key, value in point_metrics(predictions).items()}
        self._run.log_metrics(metrics)
        trainer.state.metrics = {
            key: value for key, value in metrics.items() if key.startswith(("val_loss", "val_auroc"))
        }
        auroc = (
            float(np.mean([v for key, v in metrics.items() if key.startswith("val_auroc")])) if self._by_auroc else 0.0
        )
        if (-auroc, loss) < (-self._state["auroc"], self._state["loss"]):
            self._state, self._undrawn = {"auroc": auroc, "loss": loss, "epoch": trainer.state.epoch}, sets
            self._run.keep(
                self._network, **self._facts, validation={k: v for k, v in metrics.items() if math.isfinite(v)}
            )
        elif (
            trainer.state.epoch - self._state["epoch"] >= self._patience and trainer.state.iteration >= self._min_steps
        ):
            trainer.terminate()

    def _report_best(self) -> None:
        from gas_monai.report.plots import roc_picture

        if self._undrawn:
            self._run.log_picture(roc_picture(self._undrawn, self._classes))
            if self._state["loss"] > 0.99 * math.log(len(self._classes)):
                log.warning("%s: its validation loss is no better than a guess's. Check the labels.", self._run.folder)
