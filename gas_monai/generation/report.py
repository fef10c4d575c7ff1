"""What `gas evaluate` leaves: a page with one table and one gallery, its figures as JSON, and an MLflow run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.engines import Evaluator

from gas_monai.generation.evaluation import Comparison
from gas_monai.generation.yardstick import ALL
from gas_monai.ownership import SharedFiles
from gas_monai.report.page import format_figure, write_page, write_results
from gas_monai.runtime.store import store_folder
from gas_monai.slides.maps import mark_synthetic
from gas_monai.stats.faithfulness import MEASURES, Measure
from gas_monai.training.tracking import TrackedRun

_GALLERY_CASES = 24
_GALLERY_PX = 256
_ROWS = {
    **MEASURES,
    "texture": Measure("Texture KID, as a share of the frozen input's", False, 2, limit=1.0),
    "kid": Measure("KID in colour", False, 4),
    "fid": Measure("FID in colour", False, 0),
    "auroc": Measure("AUROC on the labelled images", True, 3),
    "auroc_change": Measure("Change in that AUROC", True, 3),
}

log = logging.getLogger(__name__)


def evaluate_and_report(
    comparison: Comparison, evaluator: Evaluator, output: str | Path, config: Mapping[str, Any], bundle_root: str
) -> dict[str, Any]:
    """`evaluator` runs over `comparison`, for MONAI's metrics of the generated images against the frozen ones."""
    folder = Path(output)
    with SharedFiles("evaluation", [folder / "evaluation.json", folder / "evaluation.html"]).replacing():
        evaluator.run()
        results, metrics = comparison.results(), evaluator.state.metrics
        results["metrics"] = dict(metrics)
        content = {"title": "Did conversion help?", "rows": _ROWS, "gallery": _gallery(comparison)}
        write_page(folder / "evaluation.html", "evaluation.html", **content, **results)
        write_results(folder / "evaluation.json", results)
    whole = results["cohorts"][ALL]
    figures = {f"{method}/{name}": e.value for method, row in whole["methods"].items() for name, e in row.items()}
    figures |= {"texture_floor": whole["texture_floor"].value, **metrics}
    # Figures alone go to the store, since the report holds pictures and file names of patients' slides.
    with TrackedRun(store_folder(bundle_root), "gas_generation_evaluation", folder.absolute().name).active() as run:
        run.log_config({**config, "weights_sha256": results["weights_sha256"], **results["titles"]})
        run.log_dataset(comparison.data_digest, "evaluation")
        run.log_metrics({name: value for name, value in figures.items() if value is not None}, 0)
    _print_table(results["titles"], whole)
    if seen := results["patients_seen"]:
        log.warning("The generator learned from %d of these patients, so the figures may flatter it.", seen)
    log.info("%s: the report.", folder / "evaluation.html")
    return results


def _print_table(titles: Mapping[str, str], whole: Mapping[str, Any]) -> None:
    widths = {name: max(len(title), 7) for name, title in titles.items()}
    log.info("%-54s %s", "", "  ".join(title.rjust(widths[name]) for name, title in titles.items()))
    for key, measure in _ROWS.items():
        if key in whole["methods"]["generated"]:
            values = {name: row[key].value if key in row else None for name, row in whole["methods"].items()}
            cells = (format_figure(value, measure.digits).rjust(widths[name]) for name, value in values.items())
            log.info(
                "%-46s %-7s %s", measure.title, "higher" if measure.higher_is_better else "lower", "  ".join(cells)
            )
    log.info("Two halves of the real FFPE give a texture KID of %s.", format_figure(whole["texture_floor"].value, 2))


def _gallery(comparison: Comparison) -> list[dict[str, Any]]:
    """The fields where the generator did worst, each as every method renders it, beside FFPE that is as crowded."""
    yardstick, measures = comparison.yardstick, comparison.renderings["generated"].measures

    def harm(index: int) -> float:
        return max(measures[index]["structure_change"], (1 - measures[index].get("contrast", 1)) / 0.1)

    cases = []
    for index in sorted(range(len(measures)), key=harm, reverse=True)[:_GALLERY_CASES]:
        field, (crop, match) = yardstick.frozen[index], yardstick.example(index)
        place, real = _around(crop.place, field.pixels), yardstick.ffpe[match.field].pixels
        pictures = {
            name: rendering.images[index][place] if name == "frozen" else mark_synthetic(rendering.images[index][place])
            for name, rendering in comparison.renderings.items()
        }
        case = {"name": field.entry.file.name, "measures": measures[index], "pictures": pictures}
        cases.append(case | {"real": real[_around(match.place, real)]})
    return cases


def _around(place: tuple[slice, ...], pixels: np.ndarray) -> tuple[slice, ...]:
    starts = (
        max(min((side.start + side.stop - _GALLERY_PX) // 2, length - _GALLERY_PX), 0)
        for side, length in zip(place, pixels.shape, strict=False)
    )
    return tuple(slice(start, start + _GALLERY_PX) for start in starts)
