"""Validation, testing and cross-validation of slide classifiers."""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.errors import GasError
from gas_monai.files import exclusive, fingerprint, read_record, write_json
from gas_monai.networks.clam import Clam
from gas_monai.ownership import SharedFiles
from gas_monai.report.page import format_figure
from gas_monai.report.rows import as_arrays
from gas_monai.runtime.encoding import Transform
from gas_monai.stats.classification import Predictions, point_metrics
from gas_monai.support.classifier import CROSSVAL_RECORD, Classifier, predict_entries
from gas_monai.support.cohort import BagCohort, BagSplit
from gas_monai.tables.folds import fold_names
from gas_monai.tables.manifest import DOMAINS, Entry
from gas_monai.tables.predictions import Prediction, write_predictions
from gas_monai.training.tracking import TrackedRun

Rows = dict[str, list[Prediction]]
_PER_FOLD = {"test_fold": None, "output_dir": None, "resume": False, "tracking_dir": None, "parent_run_id": None}

log = logging.getLogger(__name__)


class BagValidation:
    def __init__(self, network: Clam, split: BagSplit) -> None:
        self._network, self._split = network, split

    def __call__(self) -> dict[str, Predictions]:
        return {"validation": predict_entries(self._network, self._split.cohort, self._split.validation)}


class TestedBags:
    """The bags that a classifier is tested on, as a dataset of `image` and `label`.

    By default they are the manifest's test split, or every row if it names no splits.
    """

    def __init__(
        self, classifier: Classifier, cohort: BagCohort, transform: Transform, entries: Sequence[Entry] | None = None
    ) -> None:
        classifier.require_origin(cohort.origin, cohort.entries[0].features)
        if entries is None:
            has_splits = any(entry.split for entry in cohort.entries)
            entries = [entry for entry in cohort.entries if entry.split == "test" or not has_splits]
        self.entries = [entry for entry in entries if entry.domain in cohort.test_domains]
        self._classes, self._cohort, self._transform = classifier.classes, cohort, transform

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        entry = self.entries[index]
        features = self._cohort.features(entry).numpy()
        return self._transform({"image": features, "label": self._classes.index(entry.label)})

    def by_domain(self, probabilities: Sequence[np.ndarray]) -> Rows:
        """What an evaluator predicted for them, for each domain that the task is tested on."""
        rows: Rows = {domain: [] for domain in self._cohort.test_domains}
        for entry, values in zip(self.entries, probabilities, strict=True):
            rows[entry.domain].append(Prediction(entry.slide_id, entry.case_id, entry.fold, entry.label, list(values)))
        return {domain: found for domain, found in rows.items() if found}


def _tables(folder: Path, owner: str) -> SharedFiles:
    """The tables of a test. Refuses a folder where they or the report would replace anybody else's files."""
    from gas_monai.report.classifier import report_files

    tables = SharedFiles(owner, [folder / f"predictions{end}.csv" for end in ("", *(f"-{name}" for name in DOMAINS))])
    report_files(folder, "summary")
    return tables


def write_test_report(
    output: str | Path,
    title: str,
    classes: Sequence[str],
    rows: Mapping[str, Sequence[Prediction]],
    owner: str = "test",
) -> dict[str, Any]:
    """`predictions.csv` holds the first domain; where there are several, each also has a table of its own."""
    from gas_monai.report.classifier import write_classifier_report

    folder = Path(output)
    if not rows:
        raise GasError("There is no slide to test on. Check the `split` and `domain` columns against the task.")
    with _tables(folder, owner).replacing():
        write_predictions(folder / "predictions.csv", classes, next(iter(rows.values())))
        for domain, predictions in rows.items() if len(rows) > 1 else ():
            write_predictions(folder / f"predictions-{domain}.csv", classes, predictions)
    sets, folds = {}, {}
    for domain, predictions in rows.items():
        arrays = sets[domain or "all"] = as_arrays(classes, predictions)
        in_fold = np.array([prediction.fold for prediction in predictions])
        auroc = {
            fold: point_metrics(arrays.subset(in_fold == fold))["auroc"]
            for fold in dict.fromkeys(in_fold.tolist())
            if fold
        }
        if defined := {fold: value for fold, value in auroc.items() if not np.isnan(value)}:
            folds[domain or "all"] = {"auroc": defined, "mean_auroc": float(np.mean(list(defined.values())))}
    results = write_classifier_report(folder, "summary", title, sets, classes, folds=folds)
    for name, row in results["sets"].items():
        by_fold = f", mean over folds {folds[name]['mean_auroc']:.3f}" if name in folds else ""
        log.info(
            "%s: AUROC %s%s; accuracy %s", name, format_figure(row["auroc"]), by_fold, format_figure(row["accuracy"])
        )
    log.info("%s: the report, beside predictions.csv.", folder / "summary.html")
    return results


def _without_places(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in ("dataset_dir", "features_dir", "bundle_root")}


def _inputs_hash(slides: object, config: Mapping[str, Any]) -> str:
    return hashlib.sha256(repr((slides, _without_places(config))).encode()).hexdigest()


def _is_upgrade(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Whether `old` is a config of 0.1.0 whose plain settings are those of `new`."""
    settings = {
        key: value
        for key, value in _without_places(old).items()
        if not isinstance(value, dict) and "$" not in str(value)
    }
    return "gas_monai.engines." in str(old) and all(new.get(key) == value for key, value in settings.items())


def cross_validate(
    cohort: BagCohort,
    config: Mapping[str, Any],
    output: Path,
    train_fold: Callable[..., Path],
    test_fold: Callable[[Path, list[Entry]], Rows],
    store: Path,
) -> dict[str, Any]:
    """Trains and tests each fold, as MLflow runs under one parent. A rerun carries on where it stopped.

    `train_fold` runs the bundle's training with the overrides that it is given, and `test_fold` its evaluation.
    """
    folds = fold_names(cohort.folded)
    if not cohort.test_domains:
        raise GasError("The manifest has no slides of a domain that this task is tested on.")
    for fold in folds:
        BagSplit(cohort, fold, config["validation_share"], config["seed"])  # any refusal comes before any training
    folders = [f"fold-{fold if re.fullmatch(r'[0-9]{1,9}', fold) else f'n{index}'}" for index, fold in enumerate(folds)]
    slides = [
        (e.slide_id, e.case_id, e.label, e.fold, fingerprint(e.features, False)) for e in cohort.folded if e.features
    ]
    config = {**config, **_PER_FOLD}
    inputs = _inputs_hash(slides, config)

    _tables(output, "crossval")
    with exclusive(output / CROSSVAL_RECORD):
        record = read_record(output / CROSSVAL_RECORD)
        began_with = read_record(output / folders[0] / "run.json").get("config", {}) | _PER_FOLD
        # A run of 0.1.0 has the same settings in a config that names other classes.
        is_same_run = record.get("inputs") == _inputs_hash(slides, began_with) and _is_upgrade(began_with, config)
        if record.get("inputs", inputs) != inputs and not is_same_run:
            raise GasError(f"{output}: holds a cross-validation of other data or settings. Choose another folder.")
        with TrackedRun(store, "gas_support", output.name, record.get("mlflow_run_id")).active() as parent:
            parent.log_config(config)
            record = {"format": 1, "inputs": inputs, "mlflow_run_id": parent.id, "models": folders, "finished": False}
            write_json(output / CROSSVAL_RECORD, record)
            rows: Rows = {domain: [] for domain in cohort.test_domains}
            for fold, folder in zip(folds, folders, strict=True):
                resume = (output / folder / "run.json").exists()
                trained = train_fold(
                    test_fold=fold,
                    output_dir=output / folder,
                    resume=resume,
                    tracking_dir=store,
                    parent_run_id=parent.id,
                )
                tested = [entry for entry in cohort.folded if entry.fold == fold]
                for domain, predictions in test_fold(trained, tested).items():
                    rows[domain] += predictions
            results = write_test_report(output, "Cross-validation", cohort.classes, rows, "crossval")
            parent.log_metrics({f"test_auroc_{name}": row["mean_auroc"] for name, row in results["folds"].items()}, 0)
            for name in ("predictions.csv", "summary.json", "summary.roc.png"):
                parent.log_file(output / name)
            write_json(output / CROSSVAL_RECORD, record | {"finished": True})
    return results
