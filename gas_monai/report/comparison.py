"""`gas compare`: two sets of predictions for the same slides."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.errors import GasError
from gas_monai.report.page import format_figure, format_p
from gas_monai.stats.classification import Predictions, compare_metrics, point_metrics
from gas_monai.stats.paired import mean_by, paired_test
from gas_monai.tables.predictions import Prediction, read_predictions
from gas_monai.tables.table import column_key

log = logging.getLogger(__name__)


def as_arrays(classes: Sequence[str], rows: Sequence[Prediction]) -> Predictions:
    return Predictions(
        np.array([classes.index(row.label) for row in rows]),
        np.array([row.probabilities for row in rows]),
        np.array([row.case_id for row in rows]),
    )


def compare(
    first: Path | str, second: Path | str, output: Path | str = "comparison", positive: str | None = None
) -> dict[str, Any]:
    """Differences are second minus first. Of two classes, `positive` is by default the later in the alphabet."""
    from gas_monai.report.classifier import write_classifier_report

    paths = Path(first), Path(second)
    classes, (a, b), folds = _aligned(paths, positive)
    truth = np.arange(len(a.labels)), a.labels
    tests = {
        "probability_of_the_true_class_by_patient": paired_test(
            *(mean_by(p.patients, p.probabilities[truth]) for p in (a, b))
        )
    }
    by_fold = np.array([[point_metrics(p.subset(folds == fold))["auroc"] for p in (a, b)] for fold in np.unique(folds)])
    if len(by_fold := by_fold[~np.isnan(by_fold).any(1)]) > 1:
        tests["auroc_by_fold"] = paired_test(*by_fold.T)
    difference: dict[str, dict[str, Any]] = {
        name: {"estimate": estimate, "p": p} for name, (estimate, p) in compare_metrics(a, b).items()
    }
    names = [
        path.name if paths[0].name != paths[1].name else f"{path.absolute().parent.name}/{path.name}" for path in paths
    ]
    sets = {f"first: {names[0]}": a, f"second: {names[1]}": b}
    results = write_classifier_report(
        Path(output), "comparison", "Paired comparison", sets, classes, difference=difference, tests=tests
    )
    for name, row in difference.items():
        figures = [format_figure(metrics[name]) for metrics in results["sets"].values()]
        log.info(
            "%-11s %s -> %s; difference %s, p %s", name, *figures, format_figure(row["estimate"]), format_p(row["p"])
        )
    log.info("%s: the report.", Path(output) / "comparison.html")
    return results


def _aligned(paths: Sequence[Path], positive: str | None) -> tuple[list[str], list[Predictions], np.ndarray]:
    """Both tables in one order of slides and of classes, and each slide's fold."""
    tables = [read_predictions(path) for path in paths]
    classes = sorted(tables[0][0], key=lambda name: (column_key(name) == column_key(positive or ""), column_key(name)))
    keys = [column_key(name) for name in classes]
    if positive is not None and keys[-1] != column_key(positive):
        raise GasError(f"--positive is {positive!r}, but the classes are {', '.join(classes)}.")
    if set(keys) != set(map(column_key, tables[1][0])):
        raise GasError(f"{paths[1]}: its classes are not those of {paths[0]} ({', '.join(classes)}).")
    if unpaired := {row.slide_id for row in tables[0][1]} ^ {row.slide_id for row in tables[1][1]}:
        raise GasError(
            f"{len(unpaired)} slides, such as {min(unpaired)}, are in only one table. Pairs need the same slides."
        )
    ordered = [sorted(rows, key=lambda row: row.slide_id) for _, rows in tables]
    for one, other in zip(*ordered, strict=True):
        if (column_key(one.label), one.case_id.casefold()) != (column_key(other.label), other.case_id.casefold()):
            raise GasError(f"The two tables disagree on the label or the patient of the slide {one.slide_id}.")
    labels = np.array([keys.index(column_key(row.label)) for row in ordered[0]])
    patients = np.array([row.case_id for row in ordered[0]])
    sets = []
    for (own_classes, _), rows in zip(tables, ordered, strict=True):
        columns = [[column_key(name) for name in own_classes].index(key) for key in keys]
        sets.append(Predictions(labels, np.array([row.probabilities for row in rows])[:, columns], patients))
    return (
        classes,
        sets,
        np.array([one.fold if one.fold == other.fold else "" for one, other in zip(*ordered, strict=True)]),
    )
