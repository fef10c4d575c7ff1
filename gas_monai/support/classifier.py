"""Trained slide classifiers: one model, or a cross-validation's fold models as an ensemble."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gas_monai.errors import GasError
from gas_monai.files import read_record
from gas_monai.networks.clam import Clam, pack
from gas_monai.runtime.devices import pick_device
from gas_monai.runtime.weights import Weights
from gas_monai.stats.classification import Predictions
from gas_monai.support.bags import Bag
from gas_monai.support.cohort import BagCohort
from gas_monai.tables.manifest import Entry

CROSSVAL_RECORD = "crossval.json"
_TILES_AT_ONCE = 4096


@dataclass(frozen=True)
class SlidePrediction:
    classes: Sequence[str]
    probabilities: np.ndarray
    attention: np.ndarray  # for the predicted class; adds up to 1 over the tiles

    @property
    def predicted(self) -> str:
        return self.classes[int(self.probabilities.argmax())]

    @property
    def relative_attention(self) -> np.ndarray:
        return self.attention / self.attention.max()


class Classifier:
    def __init__(self, weights: str | Path, device: torch.device | str = "auto") -> None:
        members = [Weights(source, "gas_support") for source in _member_sources(weights)]
        self.device = pick_device(device)
        self.networks = [member.load_into(Clam(**member.card["network"])).to(self.device) for member in members]
        self.classes, self.origin = self.networks[0].classes, members[0].card["origin"]
        self.saw_generated = bool(self.origin.get("generator")) or self.origin["domain"] == "generated"
        self.weights_sha256 = hashlib.sha256("".join(member.sha256 for member in members).encode()).hexdigest()

    def require_origin(self, origin: Mapping[str, Any], name: object) -> None:
        """Refuses features made unlike those trained on. A model of FFPE is meant to meet converted slides."""
        for key in ("feature_width", "encoder", "mpp", "tile_px", *["generator"] * (self.origin["domain"] != "ffpe")):
            if key in origin and key in self.origin and origin[key] != self.origin[key]:
                raise GasError(
                    f"{name}: the {key} of its features is {origin[key] or 'none'}, but the classifier was trained on "
                    f"{self.origin[key] or 'none'}. Extract them as its training features were."
                )

    @torch.inference_mode()
    def __call__(self, bag: Bag, name: object = "the bag") -> SlidePrediction:
        self.require_origin({**bag.origin, "feature_width": bag.features.shape[1]}, name)
        packed = pack([torch.from_numpy(bag.features)]).to(self.device)
        outputs = [network.packed(packed) for network in self.networks]
        probabilities = torch.stack([output.logits[0].double().softmax(0) for output in outputs]).mean(0)
        attention = torch.stack([output.attention[0].softmax(1) for output in outputs]).mean(0)
        branch = min(int(probabilities.argmax()), len(attention) - 1)
        return SlidePrediction(self.classes, probabilities.cpu().numpy(), attention[branch].cpu().numpy())


def _member_sources(weights: str | Path) -> list[str | Path]:
    if record := read_record(Path(weights) / CROSSVAL_RECORD):
        if not record.get("finished"):
            raise GasError(f"{weights}: this cross-validation did not finish. Run `gas crossval` again to complete it.")
        return [Path(weights) / folder for folder in record["models"]]
    if Path(weights).parts[-2:] == ("gas_support", "models") and not (Path(weights) / "model.pt").exists():
        raise GasError(
            "No diagnostic weights are shipped. Train a classifier with `gas crossval`, and name it with --weights."
        )
    return [weights]


@torch.no_grad()
def predict_entries(network: Clam, cohort: BagCohort, entries: Sequence[Entry]) -> Predictions:
    logits = [
        network.eval().packed(pack([cohort.features(entry) for entry in group]).to(network.centre.device)).logits
        for group in _groups(cohort, entries)
    ]
    return Predictions(
        np.array([network.classes.index(entry.label) for entry in entries]),
        torch.cat(logits).double().softmax(1).cpu().numpy(),
        np.array([entry.case_id for entry in entries]),
    )


def _groups(cohort: BagCohort, entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    group: list[Entry] = []
    for entry in entries:
        if group and (len(group) == 32 or sum(cohort.sizes[e.features] for e in (*group, entry)) > _TILES_AT_ONCE):
            yield group
            group = []
        group.append(entry)
    yield group
