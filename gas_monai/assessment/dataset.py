"""A quality model's dataset: its criteria, and its tiles to train, validate and test on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gas_monai.assessment.labels import (
    FAULTS,
    FOCUS,
    GOOD,
    POOR,
    find_criteria,
    grades,
    named_criteria,
    read_graded,
)
from gas_monai.assessment.simulator import FaultSimulator
from gas_monai.assessment.tiles import QualityTiles
from gas_monai.errors import GasError
from gas_monai.runtime.weights import Weights
from gas_monai.slides.tiling import Tiler
from gas_monai.tables.inputs import split_for_training
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import Patients

log = logging.getLogger(__name__)


class QualityData:
    """With `simulated_faults` above 0, images give that many tiles with simulated faults and labels, on average.

    `learned` names the criteria of the weights being fine-tuned, which need no labels for all of them.
    Without a `dataset_dir` it is empty, so that MONAI can inspect the bundle.
    """

    def __init__(
        self,
        dataset_dir: str | None,
        tiler: Tiler,
        criteria: str | Sequence[str] | None = None,
        simulated_faults: int = 0,
        simulator: FaultSimulator | None = None,
        mpp: float | None = None,
        tile_mpp: float = 0.5,
        tiles_per_slide: int = 64,
        validation_share: float = 0.2,
        seed: int = 0,
        learned: Sequence[str] | None = None,
    ) -> None:
        self.tiler, self.simulated_faults, self.seed = tiler, simulated_faults, seed
        self.simulator = simulator or FaultSimulator()
        self.tile_mpp, self.tiles_per_slide, self._validation_share = tile_mpp, tiles_per_slide, validation_share
        self._entries = [] if dataset_dir is None else read_graded(dataset_dir, mpp)
        self._named, self._learned = named_criteria(criteria) if criteria else None, learned
        self.criteria = list(learned or self._named or FAULTS)
        if simulated_faults and self.criteria != list(FAULTS):
            raise GasError(f"Simulated faults teach {', '.join(FAULTS)}, and no other criteria.")
        if self._entries and not simulated_faults:
            self._choose_criteria()
        self.labels = "simulated" if simulated_faults else "given"

    def _choose_criteria(self) -> None:
        graded = self._named or find_criteria(self._entries)
        if self._learned:
            if unknown := [name for name in graded if name not in self._learned]:
                raise GasError(
                    f"The starting weights judge {', '.join(self._learned)}, and not {', '.join(unknown)}. "
                    "Choose columns with --criteria, or train without --weights."
                )
            self._entries = [
                replace(e, cells={k: v for k, v in e.cells.items() if k in graded or k not in self._learned})
                for e in self._entries
            ]
        elif not self._named:
            self.criteria = [c for c in graded if {POOR, GOOD} <= {grades(e, [c])[0] for e in self._entries}] or graded
            for name in [name for name in graded if name not in self.criteria]:
                log.warning("%s is left out, since it needs both good and poor examples.", name)

    @cached_property
    def rows(self) -> tuple[list[Entry], list[Entry]]:
        """Those to train on and those to validate on, with their grades as the `label`."""
        entries = [replace(entry, label=str(grades(entry, self.criteria))) for entry in self._entries]
        return split_for_training(entries, self._validation_share, self.seed)

    @cached_property
    def _training_and_validation(self) -> list[QualityTiles]:
        draws, (training, validation) = self.simulated_faults, self.rows
        sets = [QualityTiles(self, training, 0, draws, not draws), QualityTiles(self, validation, 1, -(-draws // 4))]
        for name, tiles in zip(("training", "validation"), sets, strict=True):
            lacking = [
                c for c, labels in zip(self.criteria, tiles.labels.T, strict=True) if not {POOR, GOOD} <= set(labels)
            ]
            needs_all = name == "training" and not self._learned
            if self._entries and lacking and (needs_all or lacking == self.criteria):
                raise GasError(
                    f"The {name} split lacks good or poor examples of {', '.join(lacking)}. It needs both, and "
                    "patients of its own."
                )
        log.info("Criteria: %s. Tiles: %d to train on, %d to validate on.", ", ".join(self.criteria), *map(len, sets))
        return sets

    @property
    def teaches_focus(self) -> bool:
        """Whether people's grades, and not the simulator, say what is out of focus."""
        is_graded = FOCUS in self.criteria and not self.simulated_faults
        return is_graded and {POOR, GOOD} <= set(self.training.labels[:, self.criteria.index(FOCUS)])

    @property
    def training(self) -> QualityTiles:
        return self._training_and_validation[0]

    @property
    def validation(self) -> QualityTiles:
        return self._training_and_validation[1]

    def test(self, trained: Weights) -> QualityTiles:
        """The test split, or everything where the data names no splits, less the patients whom the weights know."""
        has_splits = any(entry.split for entry in self._entries)
        entries = [entry for entry in self._entries if entry.split == "test" or not has_splits]
        entries, in_sample = Patients(trained.card).without_known(entries, trained.source)
        tiles = QualityTiles(self, entries, 2, self.simulated_faults, not self.simulated_faults)
        tiles.in_sample = in_sample
        if not len(tiles):
            raise GasError(
                f"There are no test images with labels for {', '.join(self.criteria)}. Check the `split` column."
            )
        return tiles

    @property
    def class_weights(self) -> list[list[float]]:
        """Weights under which poor and good count equally for each criterion."""
        counts = np.stack([(self.training.labels == grade).sum(0) for grade in (0, 1)], 1)
        return np.where(counts.all(1, keepdims=True), counts.mean(1, keepdims=True) / np.maximum(counts, 1), 1).tolist()  # type: ignore[no-any-return]
