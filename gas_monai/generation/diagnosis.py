"""Whether a diagnosis can be told as well from converted images: a cross-validated linear classifier on each."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gas_monai.data.sampling import tile_view
from gas_monai.errors import GasError
from gas_monai.generation.fields import Field, FieldSampler, by_entry
from gas_monai.networks.encoders import TileEncoder
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.stats.classification import Predictions
from gas_monai.tables.manifest import Entry

_FOLDS, _REPEATS = 5, 5
_INPUT_PX = 224


class DiagnosisProbe:
    """A slide is the mean of its fields' features. Folds are grouped by patient, and the same for every method."""

    def __init__(
        self,
        entries: Sequence[Entry],
        sampler: FieldSampler,
        encoder: str,
        device: torch.device | str = "auto",
        precision: str = "auto",
    ) -> None:
        self.fields: list[Field] = list(sampler([entry for entry in entries if entry.label]))
        slides = [entry for entry, _ in by_entry(self.fields)]
        self.classes, self._labels = np.unique([entry.label for entry in slides], return_inverse=True)
        self._patients = np.array([entry.case_id for entry in slides])
        counts = [len(set(self._patients[self._labels == index])) for index in range(len(self.classes))]
        if len(counts) < 2 or min(counts) < _FOLDS:
            raise GasError(f"--labelled needs a `label` column with two classes or more, each of {_FOLDS} patients.")
        self.name, self._tile_px = encoder, sampler.tiler.tile_px
        self._encode = BatchRunner(TileEncoder(encoder, _INPUT_PX), device, precision)

    def __call__(self, images: Sequence[np.ndarray]) -> Predictions:
        features = self._encode(
            tile_view(image[: self._tile_px, : self._tile_px], self._tile_px, _INPUT_PX) for image in images
        )
        ends = np.cumsum([len(own) for _, own in by_entry(self.fields)])
        slides = np.stack([own.mean(0) for own in np.split(features, ends[:-1])])
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=1000))
        folds = (StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=seed) for seed in range(_REPEATS))
        held_out = [
            cross_val_predict(model, slides, self._labels, groups=self._patients, cv=cv, method="predict_proba")
            for cv in folds
        ]
        return Predictions(self._labels, np.mean(held_out, axis=0), self._patients)
