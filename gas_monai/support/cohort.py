"""A labelled cohort of feature bags, and its split under a task's protocol."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gas_monai.data.bags import comparable, read_bag
from gas_monai.errors import GasError
from gas_monai.networks.clam import PackedBags, pack
from gas_monai.tables.folds import fold_names, with_folds
from gas_monai.tables.inputs import BAG_SUFFIXES, find_manifest, split_for_training
from gas_monai.tables.manifest import Entry, read_manifest, stem
from gas_monai.tables.table import column_key

# The shape of a network that has no data yet, which MONAI may still inspect.
UNTRAINED_WIDTH, UNTRAINED_CLASSES = 384, ("negative", "positive")
_TILES_A_STEP = 50_000
_MIN_STEPS_AN_EPOCH = 20

log = logging.getLogger(__name__)


def find_bag(entry: Entry, folder: Path | None) -> Path:
    """The manifest's `features`, or the bag named after the slide in `folder`, as CLAM and TRIDENT lay them out."""
    if entry.features:
        return entry.features
    if folder is None:
        raise GasError(
            f"{entry.slide_id}: has no feature bag. Use the bags.csv of `gas features`, or name their folder."
        )
    names = [entry.slide_id, *([stem(entry.path)] if entry.path else [])]
    subfolders = (
        ["generated"]
        if entry.domain == "generated" and (folder / "generated").is_dir()
        else ["", "h5_files", "pt_files"]
    )
    candidates = (folder / sub / (name + suffix) for name in names for sub in subfolders for suffix in BAG_SUFFIXES)
    if (found := next((path for path in candidates if path.is_file()), None)) is None:
        raise GasError(f"{folder}: has no {entry.slide_id}.h5 or .pt. Run `gas features`, or correct the manifest.")
    return found


class BagCohort:
    """`train_on` lists the domains that the task may train on; `test_on`, those it is tested on if they differ.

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
    ) -> None:
        self._folds, self._seed, self._room = folds, seed, int(cache_gib * 2**30)
        self._cache: dict[Path | None, torch.Tensor] = {}
        self.sizes: dict[Path | None, int] = {}
        self.entries: list[Entry] = []
        self.rows: list[Entry] = []  # of every domain, even one that is neither trained nor tested on
        self.origin: dict[str, Any] = {"feature_width": UNTRAINED_WIDTH}
        self.classes, self.domain = list(classes or UNTRAINED_CLASSES), ""
        if dataset_dir is None:
            return
        dataset = Path(dataset_dir)
        if (manifest := dataset / "bags.csv" if (dataset / "bags.csv").is_file() else find_manifest(dataset)) is None:
            raise GasError(f"{dataset}: holds no manifest. Name the bags.csv that `gas features` wrote.")
        entries = self.rows = read_manifest(manifest)
        if unlabelled := [entry for entry in entries if not entry.label]:
            raise GasError(f"{manifest}: {unlabelled[0].slide_id} has no label. Fill it in or remove the row.")
        self.classes = list(classes or sorted({entry.label for entry in entries}, key=str.casefold))
        known = {column_key(name): name for name in self.classes}
        if strangers := [entry for entry in entries if column_key(entry.label) not in known]:
            raise GasError(f"{manifest}: the label {strangers[0].label!r} is not one of {', '.join(self.classes)}.")
        if len(known) < max(len(self.classes), 2):
            raise GasError(
                f"{manifest}: its labels are {', '.join(self.classes)}. A classifier needs two distinct classes."
            )
        self.domain = _training_domain(entries, [train_on] if isinstance(train_on, str) else train_on)
        present = {entry.domain for entry in entries}
        self.test_domains = [domain for domain in test_on or [self.domain] if domain in present]
        folder = Path(features_dir) if features_dir else None
        self.entries = [
            replace(entry, label=known[column_key(entry.label)], features=find_bag(entry, folder))
            for entry in entries
            if entry.domain in (self.domain, *self.test_domains)
        ]
        if repeated := [
            key for key, count in Counter((e.slide_id, e.domain) for e in self.entries).items() if count > 1
        ]:
            raise GasError(
                f"{manifest}: the slide {repeated[0][0]} appears more than once. Keep one row for each slide."
            )
        self.origin = self._survey()

    def _survey(self) -> dict[str, Any]:
        """Reads every bag once, so that a bad or foreign one stops the run before it starts."""
        first: dict[str, tuple[Any, Entry]] = {}
        for entry in self.entries:
            assert entry.features
            bag = read_bag(entry.features)
            self.sizes[entry.features] = len(bag.features)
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
        return {key: value for key, (value, _) in first.items() if " " not in key} | {"domain": self.domain}

    def features(self, entry: Entry) -> torch.Tensor:
        assert entry.features
        cached = self._cache.get(entry.features)
        return torch.from_numpy(read_bag(entry.features).features) if cached is None else cached

    @cached_property
    def folded(self) -> list[Entry]:
        """The entries that cross-validation may use, which a test split is not among."""
        tested = {entry.case_id for entry in self.entries if entry.split == "test"}
        if tested:
            log.warning(
                "The %d patients of the test split are left out of the folds; `gas classify` tests on them.",
                len(tested),
            )
        return with_folds([entry for entry in self.entries if entry.case_id not in tested], self._folds, self._seed)


def _training_domain(entries: Sequence[Entry], allowed: Sequence[str] | None) -> str:
    present = sorted({entry.domain for entry in entries})
    candidates = [domain for domain in present if not allowed or domain in allowed]
    if not candidates:
        raise GasError(f"This task trains on {' or '.join(allowed or ())} slides, but no row has that `domain`.")
    if len(candidates) > 1:
        raise GasError(
            f"The manifest mixes the domains {', '.join(name or 'empty' for name in candidates)}, and a classifier "
            "trains on one. Choose it with --train-on (train_on in a bundle run)."
        )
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

    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Mean and deviation of each feature, over a sample of each training bag."""
        if not self.training:
            return torch.tensor(0.0), torch.tensor(1.0)
        per_bag = max(20_000 // len(self), 1)
        bags = map(self.cohort.features, self.training)
        sample = torch.cat([bag[:: -(-len(bag) // per_bag)].clone() for bag in bags])
        spread = sample.std(0)
        return sample.mean(0), spread.clamp_min(0.1 * float(spread.mean()) + 1e-8)
