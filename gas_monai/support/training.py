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
from gas_monai.report.comparison import as_arrays
from gas_monai.report.page import format_figure
from gas_monai.stats.classification import Predictions, point_metrics
from gas_monai.support.classifier import CROSSVAL_RECORD, Classifier, predict_entries
from gas_monai.support.cohort import BagCohort, BagSplit
from gas_monai.tables.folds import fold_names
from gas_monai.tables.manifest import Entry
from gas_monai.tables.predictions import Prediction, write_predictions
from gas_monai.training.tracking import TrackedRun

log = logging.getLogger(__name__)


class BagValidation:
    def __init__(self, network: Clam, split: BagSplit) -> None:
        self._network, self._split = network, split

    def __call__(self) -> dict[str, Predictions]:
        return {"validation": predict_entries(self._network, self._split.cohort, self._split.validation)}


def predict_rows(classifier: Classifier, cohort: BagCohort, entries: Sequence[Entry]) -> dict[str, list[Prediction]]:
    """Predictions for each domain that the task is tested on."""
    rows = {}
    for domain in cohort.test_domains:
        if chosen := [entry for entry in entries if entry.domain == domain]:
            members = [predict_entries(network, cohort, chosen).probabilities for network in classifier.networks]
            rows[domain] = [
                Prediction(e.slide_id, e.case_id, e.fold, e.label, p)
                for e, p in zip(chosen, np.mean(members, 0), strict=True)
            ]
    return rows


def write_test_report(
    folder: Path, title: str, classes: Sequence[str], rows: Mapping[str, Sequence[Prediction]]
) -> dict[str, Any]:
    """`predictions.csv` holds the first domain; where there are several, each also has a table of its own."""
    from gas_monai.report.classifier import write_classifier_report

    if not rows:
        raise GasError("There is no slide to test on. Check the `split` and `domain` columns against the task.")
    write_predictions(folder / "predictions.csv", classes, next(iter(rows.values())))
    sets, folds = {}, {}
    for domain, predictions in rows.items():
        if len(rows) > 1:
            write_predictions(folder / f"predictions-{domain}.csv", classes, predictions)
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


class BagEvaluation:
    """Tests a trained classifier on the manifest's test split, or on every row if it names no splits."""

    def __init__(self, classifier: Classifier, cohort: BagCohort, output: str | Path) -> None:
        self.classifier, self.cohort, self.folder = classifier, cohort, Path(output)

    def run(self) -> dict[str, Any]:
        entries = self.cohort.entries
        self.classifier.require_origin(self.cohort.origin, entries[0].features)
        tested = (
            [entry for entry in entries if entry.split == "test"] if any(entry.split for entry in entries) else entries
        )
        rows = predict_rows(self.classifier, self.cohort, tested)
        return write_test_report(self.folder, "Classifier evaluation", self.classifier.classes, rows)


def cross_validate(
    cohort: BagCohort, config: Mapping[str, Any], output: Path, train_fold: Callable[..., Path]
) -> dict[str, Any]:
    """Trains and tests each fold, as MLflow runs under one parent. A rerun carries on where it stopped.

    `train_fold` runs the bundle's training with the overrides that it is given.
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
    settings = {
        key: value for key, value in config.items() if key not in ("dataset_dir", "features_dir", "bundle_root")
    }
    inputs = hashlib.sha256(repr((slides, settings)).encode()).hexdigest()

    with exclusive(output / CROSSVAL_RECORD):
        record = read_record(output / CROSSVAL_RECORD)
        if record.get("inputs", inputs) != inputs:
            raise GasError(f"{output}: holds a cross-validation of other data or settings. Choose another folder.")
        with TrackedRun(output, "gas_support", output.name, record.get("mlflow_run_id")).active() as parent:
            parent.log_config(config)
            record = {"format": 1, "inputs": inputs, "mlflow_run_id": parent.id, "models": folders, "finished": False}
            write_json(output / CROSSVAL_RECORD, record)
            rows: dict[str, list[Prediction]] = {domain: [] for domain in cohort.test_domains}
            for fold, folder in zip(folds, folders, strict=True):
                resume = (output / folder / "run.json").exists()
                trained = train_fold(
                    test_fold=fold,
                    output_dir=output / folder,
                    resume=resume,
                    tracking_dir=output,
                    parent_run_id=parent.id,
                )
                tested = [entry for entry in cohort.folded if entry.fold == fold]
                for domain, predictions in predict_rows(Classifier(trained, config["device"]), cohort, tested).items():
                    rows[domain] += predictions
            results = write_test_report(output, "Cross-validation", cohort.classes, rows)
            parent.log_metrics({f"test_auroc_{name}": row["mean_auroc"] for name, row in results["folds"].items()}, 0)
            for name in ("predictions.csv", "summary.json", "summary.roc.png"):
                parent.log_file(output / name)
            write_json(output / CROSSVAL_RECORD, record | {"finished": True})
    return results
