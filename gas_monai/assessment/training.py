"""Training and evaluation of the quality model."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gas_monai.assessment.scorer import QualityScorer
from gas_monai.assessment.tiles import QualityTiles
from gas_monai.networks.adapter import QualityNetwork
from gas_monai.networks.encoders import to_tensor
from gas_monai.parallel import thread_map
from gas_monai.report.page import format_figure
from gas_monai.runtime.devices import autocast
from gas_monai.runtime.encoding import batches
from gas_monai.stats.classification import Predictions

# Poor comes second, so that sensitivity is the share of faults that are found.
CLASSES = ("good", "poor")

log = logging.getLogger(__name__)


class TokenCache:
    """Each tile's tokens before the first adapter. It holds `limit_gib` of them and computes the rest anew."""

    def __init__(self, network: QualityNetwork, tiles: QualityTiles, limit_gib: float, precision: str = "auto") -> None:
        self._network, self._tiles, self._precision = network, tiles, precision
        self._room = int(limit_gib * 2**30)
        self._tokens: dict[int, Tensor] = {}
        self._device = next(network.parameters()).device

    def __len__(self) -> int:
        return len(self._tiles)

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        fresh: dict[int, Tensor] = {}
        if missing := [index for index in indices if index not in self._tokens]:
            images = to_tensor(np.stack(list(thread_map(self._tiles.__getitem__, missing)))).to(self._device)
            with torch.no_grad(), autocast(self._device, self._precision):
                fresh = dict(zip(missing, self._network.frozen_tokens(images).cpu(), strict=True))
        for index, tokens in fresh.items():
            if tokens.nbytes <= self._room:
                self._tokens[index] = tokens.clone()
                self._room -= tokens.nbytes
        rows = [fresh[index] if index in fresh else self._tokens[index] for index in indices]
        return torch.stack(rows), torch.as_tensor(self._tiles.labels[list(indices)])

    def predict(self) -> dict[str, Predictions]:
        good = []
        for indices in batches(range(len(self)), 16):
            with autocast(self._device, self._precision):
                logits = self._network.logits(self.batch(indices)[0].to(self._device))
            good.append(logits.float().softmax(2)[..., 1].cpu().numpy())
        return by_criterion(self._network.criteria, self._tiles, np.concatenate(good))


def by_criterion(criteria: Sequence[str], tiles: QualityTiles, good: np.ndarray) -> dict[str, Predictions]:
    """Predictions for the tiles that have each criterion's label."""
    return {
        criterion: Predictions(1 - labels, np.stack([scores, 1 - scores], 1).astype(float), tiles.patients).subset(
            labels >= 0
        )
        for criterion, labels, scores in zip(criteria, tiles.labels.T, good.T, strict=False)
        if (labels >= 0).any()
    }


class QualityEvaluation:
    def __init__(self, scorer: QualityScorer, tiles: QualityTiles, output: str | Path) -> None:
        self.scorer, self.tiles, self.folder = scorer, tiles, Path(output)

    def run(self) -> dict[str, Any]:
        from gas_monai.report.classifier import write_classifier_report

        good = self.scorer.score_views(thread_map(self.tiles.__getitem__, range(len(self.tiles))))
        sets = by_criterion(self.scorer.criteria, self.tiles, good)
        results = write_classifier_report(
            self.folder,
            "evaluation",
            "Quality model evaluation",
            sets,
            CLASSES,
            weights_sha256=self.scorer.weights_sha256,
        )
        for criterion, row in results["sets"].items():
            log.info(
                "%s: AUROC %s, accuracy %s", criterion, format_figure(row["auroc"]), format_figure(row["accuracy"])
            )
        return results
