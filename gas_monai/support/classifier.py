"""Trained slide classifiers: one model, or a cross-validation's fold models as an ensemble."""

import copy
import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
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
from gas_monai.runtime.devices import pick_device
from gas_monai.runtime.encoding import Steps, Transform
from gas_monai.runtime.weights import Weights
from gas_monai.stats.classification import Predictions
from gas_monai.support.cohort import UNTRAINED_CLASSES, UNTRAINED_WIDTH, BagCohort
from gas_monai.tables.manifest import Entry

CROSSVAL_RECORD = "crossval.json"
_TILES_AT_ONCE = 4096
_ATTENDING = threading.Lock()  # a hook on a shared network would see another thread's pass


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


class TrainedModels:
    """The weights of one classifier or of every fold. The shipped bundle has none, yet MONAI can inspect it."""

    def __init__(self, source: str | Path) -> None:
        self.members = [Weights(member, "gas_support") for member in _member_sources(source)]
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

    def load_into(self, network: nn.Module) -> nn.Module | None:
        """A copy of `network` for each model. Without any there is no network, since random weights must never run."""
        copies = [member.load_into(copy.deepcopy(network)) for member in self.members]
        return Ensemble(copies).eval() if len(copies) > 1 else next(iter(copies), None)


def _member_sources(weights: str | Path) -> list[str | Path]:
    folder = Path(weights)
    if record := read_record(folder / CROSSVAL_RECORD):
        if not record.get("finished"):
            raise GasError(f"{weights}: this cross-validation did not finish. Run `gas crossval` again to complete it.")
        return [folder / name for name in record["models"]]
    is_bundles_own = folder.name == "models" and (folder.parent / "configs").is_dir()
    return [] if is_bundles_own and not (folder / "model.pt").exists() else [weights]


class Classifier:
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
        self.device, self.steps = pick_device(device), Steps(preprocessing, inferer, postprocessing)
        self.network: Any = None if network is None else network.to(self.device)
        self.networks: list[Any] = list(network.members) if isinstance(network, Ensemble) else [network]

    @property
    def origin(self) -> Mapping[str, Any]:
        """How its training features were made."""
        return comparable(self.trained.require().card["origin"])

    @property
    def classes(self) -> list[str]:
        self.trained.require()
        return list(self.networks[0].classes)

    @property
    def saw_generated(self) -> bool:
        return bool(self.origin.get("generator")) or self.origin["domain"] == "generated"

    def require_origin(self, origin: Mapping[str, Any], name: object) -> None:
        """Refuses features made unlike those trained on. A model of FFPE is meant to meet converted slides."""
        origin, own = comparable(origin), self.origin
        for key in (
            "feature_width",
            "encoder",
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

    @torch.inference_mode()
    def __call__(self, bag: Bag, name: object = "the bag") -> SlidePrediction:
        self.require_origin({**bag.origin, "feature_width": bag.features.shape[1]}, name)
        inputs, scores = self.steps.inputs([bag.features]).to(self.device), list[Tensor]()
        with _ATTENDING, ExitStack() as hooks:
            # An inferer returns only the probabilities, so attention is read off the layer that scores the tiles.
            for network in self.networks:
                hooks.enter_context(network.branches.register_forward_hook(lambda _, __, out: scores.append(out[0])))
            probabilities = np.asarray(self.steps.outputs(inputs, self.network)[0], float)
        if probabilities.shape != (len(self.classes),) or {len(tiles) for tiles in scores} != {len(bag.features)}:
            raise GasError(
                f"{name}: the steps of Support's inference.json must show the network every tile, for the attention "
                "map, and end with a probability for each class."
            )
        attention = torch.stack(scores).softmax(1).mean(0).T
        branch = min(int(probabilities.argmax()), len(attention) - 1)
        return SlidePrediction(self.classes, probabilities, attention[branch].cpu().numpy())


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
