"""Training and evaluation of the quality model."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gas_monai.assessment.scorer import QualityScorer
from gas_monai.assessment.tiles import PreparedTiles, QualityTiles
from gas_monai.networks.adapter import QualityNetwork
from gas_monai.report.page import format_figure
from gas_monai.runtime.devices import autocast
from gas_monai.runtime.encoding import Transform, as_batch, batches
from gas_monai.stats.classification import Predictions

# Poor comes second, so that sensitivity is the share of faults that are found.
CLASSES = ("good", "poor")

log = logging.getLogger(__name__)


class TokenCache:
    """Each tile's tokens before the first adapter. It holds `limit_gib` of them and computes the rest anew.

    With a random `transform` it holds none, since a tile then differs in every epoch.
    """

    def __init__(
        self,
        network: QualityNetwork,
        tiles: QualityTiles,
        transform: Transform,
        limit_gib: float,
        precision: str = "auto",
    ) -> None:
        self._network, self._tiles, self._precision = network, tiles, precision
        self._prepared = PreparedTiles(tiles, transform)
        self._room = 0 if self._prepared.is_random else int(limit_gib * 2**30)
        self._tokens: dict[int, Tensor] = {}
        self._device = next(network.parameters()).device

    def __len__(self) -> int:
        return len(self._tiles)

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        fresh: dict[int, Tensor] = {}
        if missing := [index for index in indices if index not in self._tokens]:
            images = as_batch([item["image"] for item in self._prepared.__getitems__(missing)]).to(self._device)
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


def write_evaluation(
    scorer: QualityScorer, tiles: QualityTiles, scores: Sequence[np.ndarray], output: str | Path
) -> dict[str, Any]:
    """The report on what an evaluator scored for `tiles`."""
    from gas_monai.report.classifier import write_classifier_report

    sets = by_criterion(scorer.criteria, tiles, np.stack(scores))
    made_by = {"weights_sha256": scorer.weights_sha256, "edits": scorer.edits or None}
    results = write_classifier_report(Path(output), "evaluation", "Quality model evaluation", sets, CLASSES, **made_by)
    for criterion, row in results["sets"].items():
        log.info("%s: AUROC %s, accuracy %s", criterion, format_figure(row["auroc"]), format_figure(row["accuracy"]))
    return results
