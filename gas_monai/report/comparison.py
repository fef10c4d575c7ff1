"""`gas compare`: two sets of predictions for the same slides."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.errors import GasError
from gas_monai.report.page import format_figure, format_p
from gas_monai.report.rows import as_arrays, cautions, positive_last, reordered
from gas_monai.stats.classification import compare_metrics, point_metrics
from gas_monai.stats.paired import mean_by, paired_test
from gas_monai.tables.predictions import Prediction, read_predictions
from gas_monai.tables.table import label_key

log = logging.getLogger(__name__)


def compare(
    first: Path | str, second: Path | str, output: Path | str = "comparison", positive: str | None = None
) -> dict[str, Any]:
    """Differences are second minus first. Of two classes, `positive` is by default the later in the alphabet."""
    from gas_monai.report.classifier import log_cautions, write_classifier_report

    paths = Path(first), Path(second)
    classes, tables = _aligned(paths, positive)
    a, b = (as_arrays(classes, rows) for rows in tables)
    if not len(a.labels):
        raise GasError("Every slide is marked in_sample in one table or the other, so there is nothing to compare.")
    truth = np.arange(len(a.labels)), a.labels
    tests = {
        "probability_of_the_true_class_by_patient": paired_test(
            *(mean_by(p.patients, p.probabilities[truth]) for p in (a, b))
        )
    }
    folds, other_folds = (np.array([row.fold for row in rows if not row.in_sample]) for rows in tables)
    by_fold = np.array([[point_metrics(p.subset(folds == fold))["auroc"] for p in (a, b)] for fold in np.unique(folds)])
    if all(folds) and (folds == other_folds).all() and len(by_fold := by_fold[~np.isnan(by_fold).any(1)]) > 1:
        tests["auroc_by_fold"] = paired_test(*by_fold.T)
    difference: dict[str, dict[str, Any]] = {
        name: {"estimate": estimate, "p": p} for name, (estimate, p) in compare_metrics(a, b).items()
    }
    names = [
        path.name if paths[0].name != paths[1].name else f"{path.absolute().parent.name}/{path.name}" for path in paths
    ]
    sets = {f"first: {names[0]}": a, f"second: {names[1]}": b}
    more = {"difference": difference, "tests": tests, **cautions([*tables[0], *tables[1]])}
    results = write_classifier_report(Path(output), "comparison", "Paired comparison", sets, classes, **more)
    log_cautions(results)
    for name, row in difference.items():
        figures = [format_figure(metrics[name]) for metrics in results["sets"].values()]
        log.info(
            "%-11s %s -> %s; difference %s, p %s", name, *figures, format_figure(row["estimate"]), format_p(row["p"])
        )
    log.info("%s: the report.", Path(output) / "comparison.html")
    return results


def _aligned(paths: Sequence[Path], positive: str | None) -> tuple[list[str], list[list[Prediction]]]:
    """Both tables in one order of slides and of classes. A slide that is in-sample in either is so in both."""
    tables = [read_predictions(path) for path in paths]
    classes = positive_last(sorted(tables[0][0], key=label_key), positive)
    if set(map(label_key, classes)) != set(map(label_key, tables[1][0])):
        raise GasError(f"{paths[1]}: its classes are not those of {paths[0]} ({', '.join(classes)}).")
    if unpaired := {row.slide_id for row in tables[0][1]} ^ {row.slide_id for row in tables[1][1]}:
        raise GasError(
            f"{len(unpaired)} slides, such as {min(unpaired)}, are in only one table. Pairs need the same slides."
        )
    ordered = [sorted(reordered(rows, own, classes), key=lambda row: row.slide_id) for own, rows in tables]
    for one, other in zip(*ordered, strict=True):
        if (one.label, one.case_id.casefold()) != (other.label, other.case_id.casefold()):
            raise GasError(f"The two tables disagree on the label or the patient of the slide {one.slide_id}.")
    in_sample = {row.case_id.casefold() for rows in ordered for row in rows if row.in_sample}
    return classes, [
        [replace(row, case_id=row.case_id.casefold(), in_sample=row.case_id.casefold() in in_sample) for row in rows]
        for rows in ordered
    ]
