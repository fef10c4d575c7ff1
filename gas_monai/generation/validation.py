"""Validation of a generator in training: it keeps the most realistic weights among those that are faithful."""

import copy
import logging
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from ignite.engine import Events

from gas_monai.data.sampling import spread
from gas_monai.generation.conversion import Converter
from gas_monai.generation.domains import TrainingDomains
from gas_monai.generation.fields import CropEncoder, Field, FieldSampler
from gas_monai.generation.start import StartingPoint
from gas_monai.generation.trainer import ContrastiveGanTrainer
from gas_monai.generation.yardstick import Yardstick
from gas_monai.networks.detector import NucleusDetector
from gas_monai.networks.generator import Generator
from gas_monai.slides.maps import mark_synthetic
from gas_monai.slides.resample import resized
from gas_monai.stats.faithfulness import shortfalls
from gas_monai.training.run import TrainingRun

_PREVIEW_PX = 240
_SHOWN = ("texture", "contrast_median", "contrast_worst", "f1_change", "detail_kept", "chromatin_kept", "flagged")

log = logging.getLogger(__name__)


class GanValidation:
    """Weights that training starts from are validated first, and stay the result unless an epoch beats them."""

    def __init__(
        self,
        run: TrainingRun,
        domains: TrainingDomains,
        sampler: FieldSampler,
        encoder: CropEncoder,
        detector: NucleusDetector,
        start: StartingPoint,
        interval: int = 1,
    ) -> None:
        self._run, self._domains, self._sampler, self._encoder = run, domains, sampler, encoder
        self._detector, self._facts, self._interval = detector, start.facts, interval
        self._incumbent = copy.deepcopy(start.network) if start.is_trained else None
        self._best: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self._best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # A checkpoint of format 1 ranked by other measures, so the weights that it kept are validated again.
        self._best = state.get("kept", {})

    def attach(self, trainer: ContrastiveGanTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self._validate_start)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._validate_epoch)
        trainer.add_event_handler(Events.COMPLETED, self._report)

    @cached_property
    def _yardstick(self) -> Yardstick:
        frozen, ffpe = (list(self._sampler(part)) for part in (self._domains.validation, self._domains.reference))
        return Yardstick(frozen, ffpe, self._encoder, self._detector)

    @cached_property
    def _ffpe(self) -> list[Field]:
        return list(self._sampler(self._domains.ffpe_validation))

    @cached_property
    def _floor(self) -> float:
        return self._yardstick.floor().value or 0.0

    def _validate_start(self, trainer: ContrastiveGanTrainer) -> None:
        if self._run.writes and self._incumbent is not None and not self._best:
            self._validate(self._incumbent, trainer)
            log.info("The starting weights: %s", ", ".join(f"{k} {v:.4g}" for k, v in trainer.state.metrics.items()))

    def _validate_epoch(self, trainer: ContrastiveGanTrainer) -> None:
        state = trainer.state
        state.metrics = {}
        if self._run.writes and (state.epoch % self._interval == 0 or state.epoch == state.max_epochs):
            self._validate(trainer.averaged, trainer)

    def _validate(self, network: Generator, trainer: ContrastiveGanTrainer) -> None:
        converter = Converter(network, self._sampler.tiler, trainer.state.device)
        images, ffpe = (list(self._sampler.convert(part, converter)) for part in (self._yardstick.frozen, self._ffpe))
        summary = self._yardstick.summarise(self._yardstick.measure(images, zip(self._ffpe, ffpe, strict=True)))
        metrics = {name: estimate.value for name, estimate in summary.items() if estimate.value is not None}
        metrics["texture_floor"] = self._floor
        self._run.log_metrics({f"val_{name}": value for name, value in metrics.items()})
        trainer.state.metrics = {name: metrics[name] for name in _SHOWN if name in metrics}
        self._log_preview(images)

        missed, texture = shortfalls(metrics), metrics.get("texture", math.inf)
        if texture > max(1, self._floor) and math.isfinite(texture):
            missed["texture"] = (texture - 1) / 0.1
        standing = [
            sum(missed.values()),
            max(texture, self._floor),
            -metrics.get("f1_change", metrics.get("detail_kept", 0)),
        ]
        if not self._best or standing < self._best["standing"]:
            self._best = {"standing": standing, "epoch": trainer.state.epoch, "missed": list(missed)}
            self._run.keep(network, **self._facts, faithful=not missed, validation=metrics)

    def _log_preview(self, images: list[np.ndarray]) -> None:
        before, after = (
            np.hstack([resized(image[:_PREVIEW_PX, :_PREVIEW_PX], _PREVIEW_PX) for image in spread(row, 6)])
            for row in ([field.pixels for field in self._yardstick.frozen], images)
        )
        self._run.log_picture(np.vstack([before, mark_synthetic(after)]), synthetic=True)

    def _report(self) -> None:
        if not self._run.writes:
            return
        if self._best["epoch"]:
            log.info("Epoch %d validated best, and is kept.", self._best["epoch"])
        else:
            log.warning("No epoch beat the starting weights on validation, so those are kept.")
        if missed := self._best["missed"]:
            log.warning(
                "The weights that are kept miss the limit for %s, and are marked as not faithful.", ", ".join(missed)
            )
