"""Testing a slide classifier on labelled bags, and the report on it."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gas_monai.data.bags import Bag
from gas_monai.errors import GasError
from gas_monai.ownership import SharedFiles
from gas_monai.report.page import format_figure
from gas_monai.report.rows import as_arrays, cautions, positive_last, reordered
from gas_monai.runtime.encoding import Transform
from gas_monai.stats.classification import point_metrics
from gas_monai.support.classifier import Classifier
from gas_monai.support.cohort import BagCohort
from gas_monai.tables.folds import fold_names
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import marks_of, report_in_sample
from gas_monai.tables.predictions import Prediction, table_paths, write_tables

Rows = dict[str, list[Prediction]]

log = logging.getLogger(__name__)


class TestedBags:
    """The bags that a classifier is tested on, as a dataset of `image`, `label` and the `members` that may predict.

    By default they are the manifest's test split, or every row if it names no splits. Patients whom every member
    learned from are not in the dataset, so that no metric sees them, but they get their marked rows.
    """

    def __init__(
        self, classifier: Classifier, cohort: BagCohort, transform: Transform, entries: Sequence[Entry] | None = None
    ) -> None:
        classifier.require_origin(cohort.origin, cohort.entries[0].features)
        trained, marks = classifier.trained, defaultdict[str, set[str]](set)
        is_recorded = trained.knows_its_patients or entries is not None
        if entries is None:
            has_splits = any(entry.split for entry in cohort.entries)
            entries = [entry for entry in cohort.entries if entry.split == "test" or not has_splits]
        if not (entries := [entry for entry in entries if entry.domain in cohort.test_domains]):
            raise GasError("There is no slide to test on. Check the `split` and `domain` columns against the task.")
        for entry in entries:
            marks[entry.case_id] |= marks_of(entry)
        self._members = {patient: trained.strangers_to(own) for patient, own in marks.items()}
        self.entries = [entry for entry in entries if self._members[entry.case_id]]
        self._in_sample = [entry for entry in entries if not self._members[entry.case_id]]
        report_in_sample(len(self._in_sample), len(entries), trained.source, is_recorded)
        self._classifier, self._cohort, self._transform = classifier, cohort, transform

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        entry = self.entries[index]
        features = self._cohort.features(entry).numpy()
        item = self._transform({"image": features, "label": self._classifier.classes.index(entry.label)})
        return {**item, "members": np.isin(range(len(self._classifier.networks)), self._members[entry.case_id])}

    @staticmethod
    def prepare_batch(batch: Mapping[str, Any], device: torch.device, *_: object, **__: object) -> tuple[Any, ...]:
        """For MONAI's evaluator, which passes the last item on to the network."""
        (members,) = batch["members"]
        return batch["image"].to(device), batch["label"].to(device), (), {"members": np.flatnonzero(members).tolist()}

    def by_domain(self, probabilities: Sequence[np.ndarray] | None = None) -> Rows:
        """What an evaluator predicted for them, or else the classifier itself, for each domain that is tested."""
        known = dict(zip(map(id, self.entries), probabilities or (), strict=probabilities is not None))
        rows: Rows = {domain: [] for domain in self._cohort.test_domains}
        for entry in (*self.entries, *self._in_sample):
            features, members = self._cohort.features(entry).numpy(), self._members[entry.case_id]
            if (values := known.get(id(entry))) is None:
                values = self._classifier.predict(Bag(features), members, entry.features).probabilities
            flags: dict[str, Any] = {
                "in_sample": not members,
                "generator_saw": self._cohort.generator_saw(entry),
                "outside_experience": self._classifier.trained.is_outside(features, members),
            }
            identity = entry.slide_id, entry.case_id, entry.fold, entry.label
            rows[entry.domain].append(Prediction(*identity, list(values), entry.cohort, entry.domain, **flags))
        return {domain: found for domain, found in rows.items() if found}


def claim_test_files(output: str | Path, owner: str = "test") -> SharedFiles:
    """The tables of a test. Refuses a folder where they or the report would replace anybody else's files."""
    from gas_monai.report.classifier import report_files

    tables = SharedFiles(owner, table_paths(Path(output)))
    report_files(Path(output), "summary")
    return tables


def write_test_report(
    output: str | Path, title: str, classes: Sequence[str], rows: Rows, owner: str = "test"
) -> dict[str, Any]:
    """`predictions.csv` holds the first domain; where there are several, each also has a table of its own."""
    from gas_monai.report.classifier import log_cautions, write_classifier_report

    folder, every = Path(output), [row for own in rows.values() for row in own]
    with claim_test_files(folder, owner).replacing():
        write_tables(folder, classes, next(iter(rows.values())), every)
    order, sets, folds = positive_last(classes), {}, {}
    for domain, own in rows.items():
        if not (counted := reordered([row for row in own if not row.in_sample], classes, order)):
            continue
        arrays = sets[domain or "all"] = as_arrays(order, counted)
        in_fold = np.array([row.fold for row in counted])
        auroc = {fold: point_metrics(arrays.subset(in_fold == fold))["auroc"] for fold in fold_names(counted) if fold}
        if defined := {fold: value for fold, value in auroc.items() if not np.isnan(value)}:
            folds[domain or "all"] = {"auroc": defined, "mean_auroc": float(np.mean(list(defined.values())))}
    results = write_classifier_report(folder, "summary", title, sets, order, folds=folds, **cautions(every))
    for name, row in results["sets"].items():
        by_fold = f", mean over folds {folds[name]['mean_auroc']:.3f}" if name in folds else ""
        log.info(
            "%s: AUROC %s%s; accuracy %s", name, format_figure(row["auroc"]), by_fold, format_figure(row["accuracy"])
        )
    log_cautions(results | {"in_sample": 0})  # those were counted before the test began
    log.info("%s: the report, beside predictions.csv.", folder / "summary.html")
    return results
