"""What the bundles add to MONAI's evaluators. An engine's output is a `pred` and a `label` for each item."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.handlers import MetricsSaver
from torch import Tensor
from torch.nn import functional as F

from gas_monai.files import write_bytes
from gas_monai.ownership import SharedFiles

Output = Sequence[Mapping[str, Any]]


class KeepPredictions:
    """A handler that keeps each `pred`, for a report whose intervals come from resampling patients."""

    def __init__(self) -> None:
        self.rows: list[np.ndarray] = []

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, lambda: self.rows.clear())
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._keep)

    def _keep(self, engine: Any) -> None:
        self.rows += [np.asarray(item["pred"]) for item in engine.state.output]


class SaveMetrics(MetricsSaver):
    """MONAI's, but its files appear whole, and replace only what it wrote itself."""

    save_dir: str

    def __call__(self, engine: Any) -> None:
        folder = self.save_dir
        with tempfile.TemporaryDirectory() as self.save_dir:
            super().__call__(engine)
            contents = {Path(folder, file.name): file.read_bytes() for file in Path(self.save_dir).iterdir()}
        self.save_dir = folder
        for path, content in contents.items():
            with SharedFiles("metrics", [path]).replacing():
                write_bytes(path, content)


def _stacked(output: Output, key: str) -> Tensor:
    return torch.stack([torch.as_tensor(item[key]).cpu() for item in output])


def class_probabilities(output: Output) -> tuple[Tensor, Tensor]:
    """For a metric: the probability of each class, and the label one-hot."""
    probabilities = _stacked(output, "pred")
    return probabilities, F.one_hot(_stacked(output, "label"), probabilities.shape[1])


def criterion_probabilities(output: Output) -> tuple[Tensor, Tensor]:
    """The same for poor and good, with a row for each criterion of each tile that has a label for it."""
    good, labels = _stacked(output, "pred"), _stacked(output, "label")
    good, labels = good[labels >= 0], labels[labels >= 0]
    return torch.stack([1 - good, good], 1), F.one_hot(labels, 2)


def class_decisions(output: Output) -> tuple[Tensor, Tensor]:
    """For a confusion matrix: the likeliest class and the label, both one-hot."""
    return _decided(*class_probabilities(output))


def criterion_decisions(output: Output) -> tuple[Tensor, Tensor]:
    return _decided(*criterion_probabilities(output))


def _decided(probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return F.one_hot(probabilities.argmax(1), labels.shape[1]), labels
