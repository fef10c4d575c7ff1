"""Validation of a generator in training: it keeps the most realistic weights among those that are faithful."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from ignite.engine import Events

from gas_monai.data.sampling import spread
from gas_monai.generation.conversion import Converter
from gas_monai.generation.domains import TrainingDomains
from gas_monai.generation.fields import CropEncoder, Field, FieldSampler
from gas_monai.generation.trainer import ContrastiveGanTrainer
from gas_monai.slides.maps import mark_synthetic
from gas_monai.slides.resample import resized
from gas_monai.stats.faithfulness import measure_faithfulness, summarise_faithfulness, unfaithfulness
from gas_monai.stats.realism import FeatureSet, kid
from gas_monai.training.run import TrainingRun

_PREVIEW_PX = 240

log = logging.getLogger(__name__)


class GanValidation:
    """A checkpoint may use `limit_share` of each faithfulness limit; the rest is margin for patients not seen."""

    def __init__(
        self,
        run: TrainingRun,
        domains: TrainingDomains,
        sampler: FieldSampler,
        encoder: CropEncoder,
        facts: Mapping[str, Any],
        interval: int = 1,
        limit_share: float = 0.6,
    ) -> None:
        self._run, self._domains, self._sampler, self._encoder = run, domains, sampler, encoder
        self._facts, self._interval, self._limit_share = facts, interval, limit_share
        self._best = [math.inf, math.inf]  # excess over the faithfulness limits, then KID

    def state_dict(self) -> dict[str, list[float]]:
        return {"best": self._best}

    def load_state_dict(self, state: Mapping[str, list[float]]) -> None:
        self._best = state["best"]

    def attach(self, trainer: ContrastiveGanTrainer) -> None:
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._validate)

    def _features(self, fields: Sequence[Field], generated: bool = False) -> FeatureSet:
        images = [field.generated if generated and field.generated is not None else field.pixels for field in fields]
        return self._encoder(images, fields)

    @cached_property
    def _reference(self) -> FeatureSet:
        return self._features(list(self._sampler(self._domains.reference)))

    @cached_property
    def _frozen_kid(self) -> float:
        return kid(self._features(list(self._sampler(self._domains.validation))), self._reference).value or math.nan

    def _validate(self, trainer: ContrastiveGanTrainer) -> None:
        is_last = trainer.state.epoch == trainer.state.max_epochs
        trainer.state.metrics = {}
        if not self._run.writes or (trainer.state.epoch % self._interval and not is_last):
            return
        converter = Converter(trainer.averaged, self._sampler.tiler, trainer.state.device)
        fields = list(self._sampler(self._domains.validation, converter))
        pairs = [(field.pixels, field.generated, field.nuclei) for field in fields if field.generated is not None]
        metrics = summarise_faithfulness([measure_faithfulness(*pair) for pair in pairs])
        distance = kid(self._features(fields, generated=True), self._reference).value or 0.0
        metrics |= {
            "kid": distance,
            "kid_ratio": distance / self._frozen_kid,
            "unfaithfulness": unfaithfulness(metrics),
        }
        self._run.log_metrics({f"val_{name}": value for name, value in metrics.items()})
        shown = (
            "kid_ratio",
            "unfaithfulness",
            "nucleus_auroc_drop_mean",
            "nucleus_auroc_drop_max",
            "structure_change_max",
        )
        trainer.state.metrics = {name: metrics[name] for name in shown if name in metrics}

        rows = [
            np.hstack([resized(pair[side][:_PREVIEW_PX, :_PREVIEW_PX], _PREVIEW_PX) for pair in spread(pairs, 6)])  # type: ignore[index]
            for side in (0, 1)
        ]
        self._run.log_picture(np.vstack([rows[0], mark_synthetic(rows[1])]), synthetic=True)

        standing = [max(metrics["unfaithfulness"] / self._limit_share, 1.0), distance]
        if standing < self._best:
            self._best = standing
            finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
            self._run.keep(trainer.averaged, **self._facts, faithful=standing[0] <= 1, validation=finite)
        if is_last and self._best[0] > 1:
            log.warning(
                "No epoch met the faithfulness limits; the one that came nearest is kept. Raise loss_weights#ranking."
            )
