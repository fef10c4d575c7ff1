"""A labelled cohort of feature bags, and its split under a task's protocol."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from gas_monai.data.bags import comparable, read_bag
from gas_monai.errors import GasError
from gas_monai.networks.clam import PackedBags, pack
from gas_monai.support.bag_list import BAG_LIST, GENERATED
from gas_monai.support.experience import evenly, learn_experience, tiles_to_learn_from
from gas_monai.support.generators import generators_patients
from gas_monai.tables.folds import fold_names, with_folds
from gas_monai.tables.inputs import BAG_SUFFIXES, find_manifest, split_for_training
from gas_monai.tables.manifest import DOMAINS, Entry, read_manifest, stem
from gas_monai.tables.patients import marks_of
from gas_monai.tables.table import label_key

# The shape of a network that has no data yet, which MONAI may still inspect.
UNTRAINED_WIDTH, UNTRAINED_CLASSES = 384, ("negative", "positive")
_TILES_A_STEP = 50_000
_MIN_STEPS_AN_EPOCH = 20

log = logging.getLogger(__name__)


def find_bag(entry: Entry, folder: Path | None) -> Path:
    """The bag named after the slide in `folder`, as CLAM and TRIDENT lay them out; without one, the manifest's."""
    if folder is None:
        if entry.features:
            return entry.features
        raise GasError(
            f"{entry.slide_id}: has no feature bag. Use the bags.csv of `gas features`, or name their folder."
        )
    names = [stem(entry.features)] if entry.features else []
    names += [entry.slide_id, *([stem(entry.path)] if entry.path else [])]
    is_apart = entry.domain == "generated" and (folder / GENERATED).is_dir()
    subfolders = [GENERATED] if is_apart else ["", "h5_files", "pt_files"]
    candidates = (folder / sub / (name + suffix) for name in names for sub in subfolders for suffix in BAG_SUFFIXES)
    if (found := next((path for path in candidates if path.is_file()), None)) is None:
        raise GasError(f"{folder}: has no {entry.slide_id}.h5 or .pt. Run `gas features`, or correct the manifest.")
    return found


def classes_of(entries: Sequence[Entry], given: Sequence[str] | None, manifest: object) -> list[str]:
    """Refuses a row without a label, or with one that is not among the classes."""
    if unlabelled := [entry for entry in entries if not entry.label]:
        raise GasError(
            f"{manifest}: {unlabelled[0].slide_id} has no label ({len(unlabelled)} rows have none). Fill it in or "
            "remove the row."
        )
    classes = [str(name) for name in given or sorted({entry.label for entry in entries}, key=str.casefold)]
    known = set(map(label_key, classes))
    if strangers := [entry for entry in entries if label_key(entry.label) not in known]:
        raise GasError(f"{manifest}: the label {strangers[0].label!r} is not one of {', '.join(classes)}.")
    if len(known) < max(len(classes), 2):
        raise GasError(f"{manifest}: its labels are {', '.join(classes)}. A classifier needs two distinct classes.")
    return classes


def refuse_repeated_slides(entries: Sequence[Entry], manifest: object) -> None:
    """A slide has one row in a domain, and its frozen and generated rows are of one patient and label."""
    if repeated := [key for key, count in Counter((e.slide_id, e.domain) for e in entries).items() if count > 1]:
        raise GasError(f"{manifest}: the slide {repeated[0][0]} appears more than once. Keep one row for each slide.")
    frozen = {entry.slide_id: entry for entry in entries if entry.domain == "frozen"}
    for entry in (entry for entry in entries if entry.domain == "generated" and entry.slide_id in frozen):
        if (entry.case_id, entry.label) != (frozen[entry.slide_id].case_id, frozen[entry.slide_id].label):
            raise GasError(
                f"{manifest}: the frozen and generated rows of {entry.slide_id} disagree on its patient or label. "
                "Correct both, or run `gas features` with the corrected manifest."
            )


class Trained(Protocol):
    @property
    def origin(self) -> Mapping[str, Any]: ...

    def takes(self, domain: str) -> bool: ...


class BagCohort:
    """`train_on` lists the domains that the task may train on; `test_on`, those it is tested on if they differ.

    One that is only `tested_by` a classifier has every domain which that takes, unless `train_on` names one.
    Without a `dataset_dir` it is empty, so that MONAI can inspect the bundle.
    """

    def __init__(
        self,
        dataset_dir: str | None,
        features_dir: str | None = None,
        classes: Sequence[str] | None = None,
        train_on: Sequence[str] | str | None = None,
        test_on: Sequence[str] | None = None,
        folds: int = 5,
        seed: int = 0,
        cache_gib: float = 1.5,
        tested_by: Trained | None = None,
    ) -> None:
        self._folds, self._seed, self._room = folds, seed, int(cache_gib * 2**30)
        self._cache: dict[Path | None, torch.Tensor] = {}
        self.sizes: dict[Path | None, int] = {}
        self._generators: dict[Path | None, str] = {}
        self.entries: list[Entry] = []
        self.rows: list[Entry] = []  # of every domain, even one that is neither trained nor tested on
        self.origin: dict[str, Any] = {"feature_width": UNTRAINED_WIDTH}
        self.classes, self.domain = list(classes or UNTRAINED_CLASSES), ""
        if dataset_dir is None:
            return
        dataset = Path(dataset_dir)
        if (manifest := dataset / BAG_LIST if (dataset / BAG_LIST).is_file() else find_manifest(dataset)) is None:
            raise GasError(f"{dataset}: holds no manifest. Name the bags.csv that `gas features` wrote.")
        entries = self.rows = read_manifest(manifest)
        self.classes = classes_of(entries, classes, manifest)
        refuse_repeated_slides(entries, manifest)
        present = {entry.domain for entry in entries}
        if tested_by and not train_on and len(present) > 1:
            test_on = [domain for domain in DOMAINS if domain in present and tested_by.takes(domain)]
            train_on = test_on[:1] if tested_by.origin["domain"] else None
        option = "--domain" if tested_by else "--train-on"
        self.domain = _one_domain(present, [train_on] if isinstance(train_on, str) else train_on, option)
        self.test_domains = [domain for domain in test_on or [self.domain] if domain in present]
        folder, known = Path(features_dir) if features_dir else None, {label_key(name): name for name in self.classes}
        self.entries = [
            replace(entry, label=known[label_key(entry.label)], features=find_bag(entry, folder))
            for entry in entries
            if entry.domain in (self.domain, *self.test_domains)
        ]
        if shared := [bag for bag, count in Counter(entry.features for entry in self.entries).items() if count > 1]:
            raise GasError(
                f"{manifest}: {shared[0]} would be the bag of two rows. Each slide and domain needs its own."
            )
        self.origin = self._survey()

    def _survey(self) -> dict[str, Any]:
        """Reads every bag once, so that a bad or foreign one stops the run before it starts."""
        first: dict[str, tuple[Any, Entry]] = {}
        sides = Counter[int]()
        for entry in self.entries:
            assert entry.features
            bag = read_bag(entry.features)
            self.sizes[entry.features] = len(bag.features)
            sides.update([bag.tile_px_level0] if bag.tile_px_level0 else [])
            self._generators[entry.features] = bag.origin.get("generator", "")
            if bag.features.nbytes <= self._room:
                self._cache[entry.features] = torch.from_numpy(bag.features)
                self._room -= bag.features.nbytes
            origin = {**comparable(bag.origin), "feature_width": bag.features.shape[1]}
            if entry.domain and "generator" in origin and bool(origin["generator"]) != (entry.domain == "generated"):
                raise GasError(
                    f"{entry.features}: was {'' if origin['generator'] else 'not '}converted, "
                    f"but its domain is {entry.domain}."
                )
            for key, value in origin.items():
                scope = f"generator for {entry.domain}" if key == "generator" and entry.domain != self.domain else key
                if (seen := first.setdefault(scope, (value, entry)))[0] != value:
                    raise GasError(
                        f"{entry.features}: its {key} is {value or 'none'}, but that of {seen[1].features} is "
                        f"{seen[0] or 'none'}. Extract all features with the same settings."
                    )
        origin = {key: value for key, (value, _) in first.items() if " " not in key} | {"domain": self.domain}
        if "tile_px" not in origin and sides:  # a few small bags may suggest another size than they have
            origin["scan_tile_px"] = sorted(side for side, count in sides.items() if count >= 0.1 * sides.total())
        return origin

    def features(self, entry: Entry) -> torch.Tensor:
        assert entry.features
        cached = self._cache.get(entry.features)
        return torch.from_numpy(read_bag(entry.features).features) if cached is None else cached

    def generator_saw(self, entry: Entry) -> bool:
        assert entry.features
        return generators_patients(entry.features.parent, self._generators[entry.features]).include(marks_of(entry))

    @cached_property
    def folded(self) -> list[Entry]:
        """The entries that cross-validation may use, which a test split is not among."""
        if tested := {entry.case_id for entry in self.entries if entry.split == "test"}:
            log.info("The %d patients of the test split are left out of the folds.", len(tested))
        return with_folds([entry for entry in self.entries if entry.split != "test"], self._folds, self._seed)


def _one_domain(present: Collection[str], allowed: Sequence[str] | None, option: str) -> str:
    candidates = [domain for domain in sorted(present) if not allowed or domain in allowed]
    if not candidates:
        raise GasError(f"This needs {' or '.join(allowed or ())} slides, but no row has that `domain`.")
    if len(candidates) > 1:
        mixed = ", ".join(name or "empty" for name in candidates)
        remedy = f"Choose one with {option} {candidates[-1]}" + ", or fill in `domain`" * ("" in candidates)
        raise GasError(f"The manifest mixes the domains {mixed}, and a classifier knows one. {remedy}.")
    return candidates[0]


class BagSplit:
    """Training, validation and test slides. Validation is cut from training, so selection never sees the test fold."""

    def __init__(
        self, cohort: BagCohort, test_fold: str | int | None = None, validation_share: float = 0.15, seed: int = 0
    ) -> None:
        self.cohort, entries = cohort, cohort.entries
        self.test = [entry for entry in entries if entry.split == "test"]
        if test_fold is not None:
            if (fold := str(test_fold)) not in (names := fold_names(cohort.folded)):
                raise GasError(f"There is no fold {fold}. The folds are {', '.join(names)}.")
            self.test = [entry for entry in cohort.folded if entry.fold == fold]
            entries = [replace(entry, split="") for entry in cohort.folded if entry.fold != fold]
        self.training, self.validation = split_for_training(
            [e for e in entries if e.domain == cohort.domain], validation_share, seed
        )
        where = "" if test_fold is None else f" for fold {test_fold}"
        for name, part in (("training", self.training), ("validation", self.validation)):
            absent = [label for label in cohort.classes if all(entry.label != label for entry in part)]
            if absent and cohort.entries:
                raise GasError(
                    f"The {name} split{where} has no {absent[0]} slide, and needs every class. Add patients."
                )
        if self.test and len({entry.label for entry in self.test}) < len(cohort.classes):
            log.warning("The test split%s does not have every class, so it has no AUROC of its own.", where)

    def __len__(self) -> int:
        return len(self.training)

    def of_the_same_patients(self, entries: Sequence[Entry]) -> list[Entry]:
        """With their rows of other domains, so that a model of FFPE knows a patient's frozen slide too."""
        patients = {entry.case_id for entry in entries}
        return [*entries, *(e for e in self.cohort.rows if e.case_id in patients and e.domain != self.cohort.domain)]

    def batch(self, indices: Sequence[int]) -> tuple[PackedBags, torch.Tensor]:
        entries = [self.training[index] for index in indices]
        return pack([self.cohort.features(e) for e in entries]), torch.tensor(
            [self.cohort.classes.index(e.label) for e in entries]
        )

    def bags_per_step(self, most: int) -> int:
        """Fewer where bags are large, which bounds memory, or few, which keeps steps many."""
        largest = np.cumsum(sorted((self.cohort.sizes[entry.features] for entry in self.training), reverse=True))
        return max(
            min(most, int(np.searchsorted(largest, _TILES_A_STEP, "right")), len(self) // _MIN_STEPS_AN_EPOCH), 1
        )

    @property
    def balancing_weights(self) -> list[float]:
        counts: Mapping[str, int] = Counter(entry.label for entry in self.training)
        return [1 / counts[entry.label] for entry in self.training]

    def experience(self) -> dict[str, Any] | None:
        """What the card keeps of the training features, to tell a slide that is unlike them."""
        if not (entries := [*self.training, *self.validation]):
            return None
        bags = [evenly(self.cohort.features(e).numpy(), tiles_to_learn_from(len(entries))).copy() for e in entries]
        return learn_experience(bags, [entry.case_id for entry in entries]).for_card()

    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Mean and deviation of each feature, over a sample of each training bag."""
        if not self.training:
            return torch.tensor(0.0), torch.tensor(1.0)
        per_bag = max(20_000 // len(self), 1)
        bags = map(self.cohort.features, self.training)
        sample = torch.cat([bag[:: -(-len(bag) // per_bag)].clone() for bag in bags])
        spread = sample.std(0)
        return sample.mean(0), spread.clamp_min(0.1 * float(spread.mean()) + 1e-8)
