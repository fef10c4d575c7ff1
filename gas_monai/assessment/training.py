"""Training and evaluation of the quality model."""

import copy
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gas_monai.assessment.labels import UNKNOWN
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

    With a random `transform` it holds none, since a tile then differs in every epoch. With `keeps_unlabelled`, what a
    tile has no label for is labelled by the network as it is now, so that fine-tuning does not forget it.
    """

    def __init__(
        self,
        network: QualityNetwork,
        tiles: QualityTiles,
        transform: Transform,
        limit_gib: float,
        precision: str = "auto",
        keeps_unlabelled: bool = False,
    ) -> None:
        self._network, self._tiles, self._precision = network, tiles, precision
        self._prepared = PreparedTiles(tiles, transform)
        self._room = 0 if self._prepared.is_random else int(limit_gib * 2**30)
        self._held: dict[int, tuple[Tensor, Tensor]] = {}
        self._device = next(network.parameters()).device
        self._teacher = copy.deepcopy(network, {id(network.vit): network.vit}).eval() if keeps_unlabelled else None

    def __len__(self) -> int:
        return len(self._tiles)

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Tokens, and labels for the places of `logits_by_place`."""
        fresh: dict[int, tuple[Tensor, Tensor]] = {}
        if missing := [index for index in indices if index not in self._held]:
            items = self._prepared.__getitems__(missing)
            labels = torch.stack([self._labels_by_place(item) for item in items])
            with torch.no_grad(), autocast(self._device, self._precision):
                tokens = self._network.frozen_tokens(as_batch([item["image"] for item in items]).to(self._device))
                if self._teacher is not None:
                    believed = self._teacher.logits_by_place(tokens).argmax(3).cpu()
                    labels = torch.where((labels == UNKNOWN).all(1, keepdim=True), believed, labels)
            fresh = dict(zip(missing, zip(tokens.cpu(), labels, strict=True), strict=True))
        for index, (tokens, labels) in fresh.items():
            if tokens.nbytes <= self._room:
                self._held[index] = tokens.clone(), labels
                self._room -= tokens.nbytes
        rows = [fresh[index] if index in fresh else self._held[index] for index in indices]
        return torch.stack([row[0] for row in rows]), torch.stack([row[1] for row in rows])

    def _labels_by_place(self, item: Mapping[str, Any]) -> Tensor:
        whole = torch.from_numpy(np.array(item["label"]))[None]
        if not self._network.has_maps:
            return whole
        cells = torch.from_numpy(np.array(item["cells"], np.float32))
        patches = F.interpolate(cells[None], self._network.patches_a_side, mode="nearest-exact")[0].flatten(1).T.long()
        # A drawn tile's patches say all, and more truly: its fault may be small, or its own gaps in doubt.
        return torch.cat([torch.full_like(whole, UNKNOWN) if item["is_simulated"] else whole, patches])

    def predict(self) -> dict[str, Predictions]:
        """For the criteria that have both good and poor tiles."""
        good = []
        for indices in batches(range(len(self)), 16):
            with autocast(self._device, self._precision):
                logits = self._network.logits(self.batch(indices)[0].to(self._device))
            good.append(logits.float().softmax(2)[..., 1].cpu().numpy())
        sets = by_criterion(self._network.criteria, self._tiles, np.concatenate(good))
        return {name: predictions for name, predictions in sets.items() if len(set(predictions.labels)) == 2}


class MeasureFocusd:
    """Adds `overruled`: NaN or a score where the scorer would not take the network's, and -1 where it would."""

    def __init__(self, scorer: QualityScorer) -> None:
        self._scorer = scorer

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        untouched = np.full(len(self._scorer.criteria), -1, np.float32)
        overruled = self._scorer.with_focus(untouched, item["image"], item["source_mpp"])
        return {**item, "overruled": overruled, "label": np.where(np.isnan(overruled), UNKNOWN, item["label"])}


class OverruleScoresd:
    """Puts them into `pred`, so that an evaluation is of the scores that `gas assess` gives."""

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        overruled = np.asarray(item["overruled"])
        return {**item, "pred": np.where(overruled == -1, item["pred"], overruled)}


def by_criterion(criteria: Sequence[str], tiles: QualityTiles, good: np.ndarray) -> dict[str, Predictions]:
    """Predictions for the tiles that have each criterion's label."""
    return {
        criterion: Predictions(1 - labels, np.stack([scores, 1 - scores], 1).astype(float), tiles.patients).subset(
            (labels >= 0) & ~np.isnan(scores)
        )
        for criterion, labels, scores in zip(criteria, tiles.labels.T, good.T, strict=False)
        if ((labels >= 0) & ~np.isnan(scores)).any()
    }


def write_evaluation(
    scorer: QualityScorer, tiles: QualityTiles, scores: Sequence[np.ndarray], output: str | Path
) -> dict[str, Any]:
    """The report on what an evaluator scored for `tiles`."""
    from gas_monai.report.classifier import write_classifier_report

    sets = by_criterion(scorer.criteria, tiles, np.stack(scores))
    made_by = {"weights_sha256": scorer.weights_sha256, "edits": scorer.edits or None, "in_sample": tiles.in_sample}
    results = write_classifier_report(Path(output), "evaluation", "Quality model evaluation", sets, CLASSES, **made_by)
    for criterion, row in results["sets"].items():
        log.info("%s: AUROC %s, accuracy %s", criterion, format_figure(row["auroc"]), format_figure(row["accuracy"]))
    return results
