"""`gas experiment`: from a manifest of slides to one report on every centre and domain."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.bundle import SUPPORT, Bundle, Workspace
from gas_monai.errors import GasError, OtherRunError
from gas_monai.files import exclusive
from gas_monai.jobs.pooling import pool_tiles
from gas_monai.ownership import SharedFiles
from gas_monai.report.experiment import Experiment, report_paths
from gas_monai.report.rows import positive_last, reordered
from gas_monai.slides.maps import mark_synthetic
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.reader import open_slide
from gas_monai.support.cohort import classes_of, find_bag, refuse_repeated_slides
from gas_monai.support.design import classifier_domains, with_domains, with_parts, write_design
from gas_monai.support.training import CrossValidation
from gas_monai.tables.inputs import list_inputs
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import data_digest
from gas_monai.tables.predictions import Prediction, table_paths, write_tables
from gas_monai.tables.table import TABLE_SUFFIXES
from gas_monai.training.tracking import TrackedRun

_OF_FEATURES = ("encoder", "generator_weights", "skip_poor", "quality_weights", "scheduler")
_HARDWARE = ("device", "precision")
_THUMBNAIL_PX = 192

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    train_on: str | None = None
    hold_out: Sequence[str] = ()
    fold_by_cohort: bool = False
    positive: str | None = None
    convert: bool = True


def run_experiment(
    manifest: Path,
    output: Path,
    plan: Plan,
    configs: Sequence[str],
    bundles: Workspace,
    features_dir: Path | None,
    mpp: float | None,
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    """Every step skips what an earlier run finished. All that can be refused without a bag is refused first."""
    if manifest.suffix.lower() not in TABLE_SUFFIXES:
        raise GasError(f"{manifest}: is not a manifest. Name a table with a `label` for each slide.")
    extraction = {key: value for key, value in settings.items() if key in (*_OF_FEATURES, *_HARDWARE)}
    training = {key: value for key, value in settings.items() if key not in _OF_FEATURES}
    recipe, slides = Bundle(SUPPORT, configs, bundles, **training), pool_tiles(list_inputs(manifest, mpp, bags=True))
    classes = positive_last(classes_of(slides, recipe["classes"], manifest), plan.positive)
    slides = with_domains(slides)
    given = {entry.slide_id for entry in slides if entry.domain == "generated"}
    to_convert = [
        e for e in slides if plan.convert and _is_image(e) and e.domain == "frozen" and e.slide_id not in given
    ]
    planned = [*slides, *(replace(entry, domain="generated") for entry in to_convert)]
    refuse_repeated_slides(planned, manifest)
    planned = with_parts(planned, plan.hold_out, plan.fold_by_cohort, recipe["folds"], recipe["seed"])
    arms = classifier_domains(planned, plan.train_on, recipe["train_on"])
    _refuse_idle(extraction, any(map(_is_image, slides)), bool(to_convert))
    design = output / "design.csv"
    own_design = SharedFiles("experiment-design", [design])
    results_files = SharedFiles("experiment", [*table_paths(output), *report_paths(output)])

    with exclusive(design):
        tested = {domain for domains in arms.values() for domain in domains}
        slides = [entry for entry in slides if entry.domain in tested]
        folder = features_dir or output / "bags"
        bags = [replace(e, features=find_bag(e, features_dir).resolve()) for e in slides if not _is_image(e)]
        bags += _extract([entry for entry in slides if _is_image(entry)], folder, False, bundles, extraction)
        bags += _extract(to_convert if "generated" in tested else [], folder, True, bundles, extraction)
        parts = {entry.case_id: entry for entry in planned}
        with own_design.replacing():
            write_design(design, [replace(e, split=parts[e.case_id].split, fold=parts[e.case_id].fold) for e in bags])
        rows: list[Prediction] = []
        for domain, test_on in arms.items():
            chosen = {"train_on": [domain], "test_on": test_on, **training}
            run = CrossValidation(design, configs, bundles, chosen)
            rows += reordered(_predictions(run, output / f"classifier-{domain or 'all'}"), run.cohort.classes, classes)
        experiment = Experiment(classes, rows, arms, plan.fold_by_cohort)
        with results_files.replacing():
            write_tables(output, classes, rows)
            results = experiment.write(output, lambda slide, domain: _thumbnail(bags, slide, domain), run.cohort.origin)
        _track(run.store, output, results, data_digest(bags))
    return results


def _is_image(entry: Entry) -> bool:
    return entry.path is not None and entry.features is None


def _refuse_idle(extraction: Mapping[str, Any], has_images: bool, converts: bool) -> None:
    for name in _OF_FEATURES:
        if extraction.get(name) is not None and not (converts if name == "generator_weights" else has_images):
            raise GasError(f"--{name.replace('_', '-')} would have no effect, since no slide here needs it.")


def _extract(
    entries: Sequence[Entry], folder: Path, convert: bool, bundles: Workspace, settings: Mapping[str, Any]
) -> list[Entry]:
    if not entries:
        return []
    own = {key: value for key, value in settings.items() if convert or key != "generator_weights"}
    features = Bundle(SUPPORT, ["features.json"], bundles, output_dir=folder, convert=convert, **own)
    features.provide("dataset", tuple(entries))
    features.run()
    job = features["evaluator"].job
    return [
        replace(e, features=job.outputs(e)[1].resolve(), domain="generated" if convert else e.domain) for e in entries
    ]


def _predictions(run: CrossValidation, folder: Path) -> list[Prediction]:
    """Those of the folds, and then those of all fold models together on the test split."""
    try:
        run(folder)
    except OtherRunError as error:
        raise GasError(f"{error} To use these bags again, name their folder with --features.") from error
    tested = [entry for entry in run.cohort.entries if entry.split == "test"]
    parts = [run.rows, run.tester(folder, tested)["dataset"].by_domain()] if tested else [run.rows]
    return [row for part in parts for rows in part.values() for row in rows]


def _thumbnail(entries: Sequence[Entry], slide_id: str, domain: str) -> np.ndarray | None:
    entry = next(entry for entry in entries if (entry.slide_id, entry.domain) == (slide_id, domain))
    try:
        with open_slide(entry.file, entry.mpp) as slide:
            pixels = slide.thumbnail(_THUMBNAIL_PX)[0]
    except GasError:  # a row that has its bag needs no slide
        return None
    return mark_synthetic(pixels) if is_synthetic(entry.file) else pixels


def _track(store: Path, output: Path, results: Mapping[str, Any], digest: str) -> None:
    """Figures alone, since the report names patients."""
    figures = {
        re.sub(r"[^\w/-]", "_", f"{group['part']}/{group['cohort'] or 'all'}/{domain or 'all'}/{name}"): row[name].value
        for group in results["groups"]
        for domain, row in group["domains"].items()
        for name in ("auroc", "sensitivity", "specificity")
        if row[name].value is not None
    }
    with TrackedRun(store, "gas_support_experiment", output.absolute().name).active() as run:
        run.log_dataset(digest, "experiment")
        run.log_metrics(figures, 0)
