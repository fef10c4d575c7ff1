"""The report on a classifier's predictions, alone or against a second set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gas_monai.ownership import SharedFiles
from gas_monai.report.page import write_page, write_results
from gas_monai.report.plots import roc_picture
from gas_monai.slides.writer import save_png
from gas_monai.stats.classification import Predictions, estimate_metrics


def report_files(folder: Path, name: str) -> SharedFiles:
    return SharedFiles(name, [folder / (name + end) for end in (".json", ".html", ".roc.png")])


def write_classifier_report(
    folder: Path, name: str, title: str, sets: Mapping[str, Predictions], classes: Sequence[str], **extra: Any
) -> dict[str, Any]:
    """Writes `<name>.json`, `<name>.html` and `<name>.roc.png`, and returns the first's content."""
    results = {
        "classes": list(classes),
        "positive_class": classes[1] if len(classes) == 2 else None,
        "sets": {
            label: {
                "n": len(predictions.labels),
                "patients": len(set(predictions.patients)),
                **estimate_metrics(predictions),
                "confusion": predictions.confusion(),
            }
            for label, predictions in sets.items()
        },
        **extra,
    }
    roc = roc_picture(sets, classes)
    with report_files(folder, name).replacing():
        save_png(folder / f"{name}.roc.png", roc)
        write_page(folder / f"{name}.html", "classifier.html", title=title, roc=roc, **results)
        write_results(folder / f"{name}.json", results)
    return results
