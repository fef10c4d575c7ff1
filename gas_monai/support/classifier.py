"""Trained slide classifiers: one model, or a cross-validation's fold models as an ensemble."""

import copy
import hashlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gas_monai.data.bags import Bag, comparable
from gas_monai.errors import GasError
from gas_monai.files import read_record
from gas_monai.networks.clam import Clam, Ensemble, pack
from gas_monai.runtime.encoding import Steps, Transform
from gas_monai.runtime.placement import Placed, Placement
from gas_monai.runtime.weights import Weights, on_disk
from gas_monai.stats.classification import Predictions
from gas_monai.support.cohort import UNTRAINED_CLASSES, UNTRAINED_WIDTH, BagCohort
from gas_monai.support.experience import OUTSIDE, Experience
from gas_monai.support.origin import is_same_encoder
from gas_monai.tables.folds import fold_names
from gas_monai.tables.inputs import entry_for
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import Patients, describe_marks, marks_of, patient_mark, slide_mark
from gas_monai.tables.predictions import read_predictions

CROSSVAL_RECORD = "crossval.json"
_TILES_AT_ONCE = 4096
_ATTENDING = threading.Lock()  # a hook on a shared network would see another thread's pass


@dataclass(frozen=True)
class SlidePrediction:
    classes: Sequence[str]
    probabilities: np.ndarray
    attention: np.ndarray  # for the likeliest class; adds up to 1 over the tiles
    models: int = 1
    in_sample: bool = False  # every model learned from this patient
    outside: bool = False  # its features are unlike the training slides', so the probabilities mean little

    @property
    def likeliest(self) -> str:
        return self.classes[int(self.probabilities.argmax())]

    @property
    def predicted(self) -> str:
        return OUTSIDE if self.outside else self.likeliest

    @property
    def relative_attention(self) -> np.ndarray:
        return self.attention / self.attention.max()


class TrainedModels:
    """The weights of one classifier or of every fold. The shipped bundle has none, yet MONAI can inspect it."""

    def __init__(self, source: str | Path) -> None:
        self.source = str(source)
        with on_disk(source) as place:
            places = _member_places(place, source)
            self.members = [Weights(member, "gas_support") for member in places]
            cards = [_with_patients(member.card, at) for member, at in zip(self.members, places, strict=True)]
        self._patients = [Patients(card) for card in cards]
        self._experiences = [Experience.of_card(card) for card in cards]
        self.sha256 = hashlib.sha256("".join(member.sha256 for member in self.members).encode()).hexdigest()
        self.shape = (
            self.members[0].card["network"] if self.members else Clam(UNTRAINED_WIDTH, UNTRAINED_CLASSES).config
        )

    def require(self) -> Weights:
        """The first of them."""
        if not self.members:
            raise GasError(
                "No diagnostic weights are shipped. Train a classifier with `gas crossval`, and name it with --weights."
            )
        return self.members[0]

    @property
    def knows_its_patients(self) -> bool:
        return all(patients.records for patients in self._patients)

    def strangers_to(self, marks: Collection[str]) -> list[int]:
        """The members that never saw this patient: of a cross-validation, the fold that held them out, or all."""
        return [index for index, patients in enumerate(self._patients) if not patients.include(marks)]

    def is_outside(self, features: np.ndarray, members: Sequence[int]) -> bool:
        known = [own for index, own in enumerate(self._experiences) if own and (index in members or not members)]
        return bool(known and np.mean([own.strangeness(features) for own in known]) > 1)

    def load_into(self, network: nn.Module) -> nn.Module | None:
        """A copy of `network` for each model. Without any there is no network, since random weights must never run."""
        copies = [member.load_into(copy.deepcopy(network)) for member in self.members]
        return Ensemble(copies).eval() if len(copies) > 1 else next(iter(copies), None)


def _member_places(folder: Path, weights: object) -> list[Path]:
    if record := read_record(folder / CROSSVAL_RECORD):
        if not record.get("finished"):
            raise GasError(f"{weights}: this cross-validation did not finish. Run `gas crossval` again to complete it.")
        return [folder / name for name in record["models"]]
    is_bundles_own = folder.name == "models" and (folder.parent / "configs").is_dir()
    return [] if is_bundles_own and not (folder / "model.pt").exists() else [folder]


def _with_patients(card: dict[str, Any], place: Path) -> dict[str, Any]:
    """A fold of 0.1.0 recorded no patients, but the table beside it shows who was in the other folds."""
    folder = place.absolute().parent if place.is_file() else place.absolute()
    models = read_record(folder.parent / CROSSVAL_RECORD).get("models", [])
    if "patients" not in card and folder.name in models:
        with suppress(GasError, KeyError):  # it is gone, or is no longer that table
            rows = read_predictions(folder.parent / "predictions.csv")[1]
            fold = dict(zip(models, fold_names(rows), strict=False))[folder.name]
            others = [(patient_mark(row.case_id), slide_mark(row.slide_id)) for row in rows if row.fold != fold]
            return card | {"patients": [describe_marks({mark for marks in others for mark in marks})]}
    return card


class ChosenMembers(nn.Module):
    """The mean of those of a classifier's networks that it is told to use."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, image: Tensor, members: Sequence[int]) -> Tensor:
        return torch.stack([self.networks[index](image) for index in members]).mean(0)


class Classifier(Placed):
    """Takes a bag through the steps of Support's inference.json."""

    def __init__(
        self,
        trained: TrainedModels,
        network: nn.Module | None,
        preprocessing: Transform,
        inferer: Callable[..., Tensor],
        postprocessing: Transform,
        device: torch.device | str = "auto",
        edits: str = "",
    ) -> None:
        self.trained, self.weights_sha256, self.edits = trained, trained.sha256, edits
        self.placement, self.steps = Placement(device, "float32"), Steps(preprocessing, inferer, postprocessing)
        self._network = network

    @property
    def network(self) -> Any:
        """Moved to the device when it is asked for, since on a cluster that is the worker's choice."""
        with torch.inference_mode(False):
            return None if self._network is None else self._network.to(self.device)

    @property
    def networks(self) -> list[Any]:
        return list(network.members) if isinstance(network := self.network, Ensemble) else [network]

    @property
    def origin(self) -> Mapping[str, Any]:
        """How its training features were made."""
        return comparable(self.trained.require().card["origin"])

    @property
    def classes(self) -> list[str]:
        self.trained.require()
        first: Any = self._network.members[0] if isinstance(self._network, Ensemble) else self._network
        return list(first.classes)

    @property
    def saw_generated(self) -> bool:
        return bool(self.origin.get("generator")) or self.origin["domain"] == "generated"

    @property
    def expects_conversion(self) -> bool:
        """Whether a frozen slide is converted first: unless the classifier learned from frozen ones."""
        return self.saw_generated or self.origin["domain"] == "ffpe"

    def takes(self, domain: str) -> bool:
        """A model of FFPE is meant to meet every domain, and any other only its own."""
        return not domain or self.origin["domain"] in ("", "ffpe", domain)

    def require_origin(self, origin: Mapping[str, Any], name: object) -> None:
        """Refuses features made unlike those trained on. A model of FFPE is meant to meet converted slides."""
        origin, own = comparable(origin), self.origin
        if is_same_encoder(origin, own):
            origin["encoder"] = own["encoder"]
        for key in (
            "feature_width",
            "encoder",
            "encoder_weights",
            "mpp",
            "tile_px",
            "pipeline",
            *["generator"] * (own["domain"] != "ffpe"),
        ):
            if key in origin and key in own and origin[key] != own[key]:
                raise GasError(
                    f"{name}: the {key} of its features is {origin[key] or 'none'}, but the classifier was trained on "
                    f"{own[key] or 'none'}. Extract them as its training features were."
                )

    def members_for(self, entry: Entry | None) -> list[int]:
        return self.trained.strangers_to(marks_of(entry) if entry else ())

    def __call__(self, bag: Bag, name: object = "the bag", entry: Entry | None = None) -> SlidePrediction:
        """A patient whom it knows, by `entry` or by the file `name`, gets only the models that never saw them."""
        return self.predict(bag, self.members_for(entry or (entry_for(name) if isinstance(name, Path) else None)), name)

    @torch.inference_mode()
    def predict(self, bag: Bag, members: Sequence[int], name: object) -> SlidePrediction:
        """Without any `members` all are used, and the prediction is in-sample."""
        self.require_origin({**bag.origin, "feature_width": bag.features.shape[1]}, name)
        inputs, scores = self.steps.inputs([bag.features]).to(self.device), list[Tensor]()
        networks = [self.networks[index] for index in members] or self.networks
        with _ATTENDING, ExitStack() as hooks:
            # An inferer returns only the probabilities, so attention is read off the layer that scores the tiles.
            for network in networks:
                hooks.enter_context(network.branches.register_forward_hook(lambda _, __, out: scores.append(out[0])))
            chosen = self.network if len(networks) == len(self.networks) else Ensemble(networks)
            probabilities = np.asarray(self.steps.outputs(inputs, chosen)[0], float)
        if probabilities.shape != (len(self.classes),) or {len(tiles) for tiles in scores} != {len(bag.features)}:
            raise GasError(
                f"{name}: the steps of Support's inference.json must show the network every tile, for the attention "
                "map, and end with a probability for each class."
            )
        attention = torch.stack(scores).softmax(1).mean(0).T
        branch = min(int(probabilities.argmax()), len(attention) - 1)
        flags = {"in_sample": not members, "outside": self.trained.is_outside(bag.features, members)}
        return SlidePrediction(self.classes, probabilities, attention[branch].cpu().numpy(), len(networks), **flags)


@torch.no_grad()
def predict_entries(network: Clam, cohort: BagCohort, entries: Sequence[Entry]) -> Predictions:
    logits = [
        network.eval().packed(pack([cohort.features(entry) for entry in group]).to(network.centre.device)).logits
        for group in _groups(cohort, entries)
    ]
    return Predictions(
        np.array([network.classes.index(entry.label) for entry in entries]),
        torch.cat(logits).cpu().double().softmax(1).numpy(),  # Apple's GPUs have no float64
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
