"""Validation and cross-validation of slide classifiers."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gas_monai.bundle import SUPPORT, Bundle, Workspace
from gas_monai.errors import GasError, OtherRunError
from gas_monai.files import exclusive, fingerprint, read_record, write_json
from gas_monai.networks.clam import Clam
from gas_monai.ownership import not_ours
from gas_monai.runtime.store import store_folder
from gas_monai.stats.classification import Predictions
from gas_monai.support.classifier import CROSSVAL_RECORD, predict_entries
from gas_monai.support.cohort import BagCohort, BagSplit
from gas_monai.support.testing import Rows, claim_test_files, write_test_report
from gas_monai.tables.folds import fold_names
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import data_digest
from gas_monai.training.tracking import TrackedRun

_PER_FOLD = {"test_fold": None, "output_dir": None, "resume": False, "tracking_dir": None, "parent_run_id": None}


class BagValidation:
    def __init__(self, network: Clam, split: BagSplit) -> None:
        self._network, self._split = network, split

    def __call__(self) -> dict[str, Predictions]:
        return {"validation": predict_entries(self._network, self._split.cohort, self._split.validation)}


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


class CrossValidation:
    """Runs the bundle's training and evaluation for each fold, as MLflow runs under one parent."""

    def __init__(
        self, manifest: str | Path, configs: Sequence[str], bundles: Workspace, settings: Mapping[str, Any]
    ) -> None:
        self._configs, self._bundles, self._settings = configs, bundles, {"dataset_dir": manifest, **settings}
        self._whole = Bundle(SUPPORT, configs, bundles, **self._settings)
        self._config: dict[str, Any] = self._whole.config | _PER_FOLD
        self.cohort: BagCohort = self._whole["cohort"]
        self.store = Path(self._whole["tracking_dir"] or store_folder(self._whole["bundle_root"]))
        self.rows: Rows = {}

    def __call__(self, output: Path, log_predictions: bool = False) -> dict[str, Any]:
        """A rerun carries on where it stopped."""
        cohort, names = self.cohort, fold_names(self.cohort.folded)
        if not any(entry.domain in cohort.test_domains for entry in cohort.folded):
            raise GasError("The folds have no slides of a domain that this task is tested on. Use `gas experiment`.")
        for fold in names:  # any refusal comes before any training
            BagSplit(cohort, fold, self._config["validation_share"], self._config["seed"])
        folders = {f: f"fold-{f if re.fullmatch(r'[0-9]{1,9}', f) else f'n{index}'}" for index, f in enumerate(names)}
        claim_test_files(output, "crossval")
        with exclusive(output / CROSSVAL_RECORD):
            earlier, inputs = self._same_run(output, folders[names[0]])
            with TrackedRun(self.store, "gas_support", output.name, earlier.get("mlflow_run_id")).active() as parent:
                parent.log_config(self._config)
                parent.log_dataset(data_digest(cohort.folded), "cross-validation")
                record = {"format": 1, "inputs": inputs, "mlflow_run_id": parent.id, "models": list(folders.values())}
                write_json(output / CROSSVAL_RECORD, record | {"finished": False})
                parts = [self._fold(fold, output / folder, parent.id) for fold, folder in folders.items()]
                rows = {name: [row for part in parts for row in part.get(name, ())] for name in cohort.test_domains}
                self.rows = {domain: found for domain, found in rows.items() if found}
                results = write_test_report(output, "Cross-validation", cohort.classes, self.rows, "crossval")
                write_json(output / CROSSVAL_RECORD, record | {"finished": True})
                parent.log_metrics(
                    {f"test_auroc_{name}": row["mean_auroc"] for name, row in results["folds"].items()}, 0
                )
                for name in ("summary.json", "summary.roc.png", *["predictions.csv"] * log_predictions):
                    parent.log_file(output / name)
                weights = (f"{folder}/model.{end}" for folder in folders.values() for end in ("pt", "json"))
                parent.log_model(output, [CROSSVAL_RECORD, *weights])
        return results

    def _same_run(self, output: Path, first_fold: str) -> tuple[dict[str, Any], str]:
        """The folder's record and the hash of this run's inputs. Refuses a folder that another run has used."""
        record = read_record(output / CROSSVAL_RECORD)
        if "models" not in record and (output / CROSSVAL_RECORD).exists():
            raise not_ours(output / CROSSVAL_RECORD)
        if not record and any(output.glob("fold-*/*.pt")):
            raise GasError(
                f"{output}: holds fold models, but no {CROSSVAL_RECORD} that says whom they were trained on. Delete "
                "them, or choose another folder."
            )
        slides = [
            (e.slide_id, e.case_id, e.label, e.fold, fingerprint(e.features, False))
            for e in self.cohort.folded
            if e.features
        ]
        inputs = _inputs_hash(slides, self._config)
        began_with = read_record(output / first_fold / "run.json").get("config", {}) | _PER_FOLD
        # A run of 0.1.0 has the same settings in a config that names other classes.
        is_released = record.get("inputs") == _inputs_hash(slides, began_with) and _is_upgrade(began_with, self._config)
        if record.get("inputs", inputs) != inputs and not is_released:
            raise OtherRunError(f"{output}: holds a cross-validation of other data or settings. Choose another folder.")
        return record, inputs

    def _fold(self, fold: str, folder: Path, parent_id: str) -> Rows:
        own = {"test_fold": fold, "output_dir": folder, "tracking_dir": self.store, "parent_run_id": parent_id}
        settings = self._settings | own | {"resume": (folder / "run.json").exists()}
        training = Bundle(SUPPORT, self._configs, self._bundles, **settings)
        training.provide("cohort", self.cohort)  # its bags are read once
        training.run()
        entries = [e for e in self.cohort.folded if e.fold == fold and e.domain in self.cohort.test_domains]
        if not entries:
            return {}
        test = self.tester(folder, entries)
        test["evaluator"].run()
        return test["rows"]

    def tester(self, weights: Path, entries: Sequence[Entry]) -> Bundle:
        """The bundle's evaluation of these weights on these of the cohort's rows."""
        settings = {"weights": weights, "output_dir": weights, "device": str(self._whole["device"])}
        test = Bundle(SUPPORT, ["inference.json", "evaluate.json"], self._bundles, **settings)
        test.provide("cohort", self.cohort)
        test.provide("dataset::entries", tuple(entries))
        return test
