"""The report on a classifier's predictions, alone or against a second set."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gas_monai.ownership import SharedFiles
from gas_monai.report.page import write_page, write_results
from gas_monai.report.plots import roc_picture
from gas_monai.slides.writer import save_png
from gas_monai.stats.classification import Predictions, estimate_metrics

_CAUTIONS = {
    "in_sample": "Left out of every figure, since the model learned from their patients: {} slides or images.",
    "patients_the_generator_saw": "Tested patients whom the generator learned from, which may flatter it: {}.",
    "outside_experience": "Slides outside the classifier's experience, which the figures still count: {}.",
}

log = logging.getLogger(__name__)


def caution_lines(results: Mapping[str, Any]) -> list[str]:
    return [text.format(results[key]) for key, text in _CAUTIONS.items() if results.get(key)]


def log_cautions(results: Mapping[str, Any]) -> None:
    for line in caution_lines(results):
        log.warning(line)


def summarise(predictions: Predictions) -> dict[str, Any]:
    counts = {"n": len(predictions.labels), "patients": len(set(predictions.patients))}
    return {**counts, **estimate_metrics(predictions), "confusion": predictions.confusion()}


def report_files(folder: Path, name: str) -> SharedFiles:
    return SharedFiles(name, [folder / (name + end) for end in (".json", ".html", ".roc.png")])


def write_classifier_report(
    folder: Path, name: str, title: str, sets: Mapping[str, Predictions], classes: Sequence[str], **extra: Any
) -> dict[str, Any]:
    """Writes `<name>.json`, `<name>.html` and `<name>.roc.png`, and returns the first's content."""
    results = {
        "classes": list(classes),
        "positive_class": classes[1] if len(classes) == 2 else None,
        "sets": {label: summarise(predictions) for label, predictions in sets.items()},
        **extra,
    }
    roc = roc_picture(sets, classes)
    with report_files(folder, name).replacing():
        save_png(folder / f"{name}.roc.png", roc)
        write_page(
            folder / f"{name}.html", "classifier.html", title=title, roc=roc, cautions=caution_lines(results), **results
        )
        write_results(folder / f"{name}.json", results)
    return results
