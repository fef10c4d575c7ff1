"""Does conversion help? The shipped generator beside that of 0.1.0, on the test patients and on the lung cores."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measure import Figure
from benchmarks.starter_data import write_manifest
from gas_monai import api
from gas_monai.generation.fields import FieldSampler
from gas_monai.report.comparison import compare
from gas_monai.slides.reader import slide_from_pixels
from gas_monai.stats.faithfulness import glass_change, looks_like_glass
from gas_monai.tables.manifest import read_manifest
from tests.samples import RELEASED_GENERATOR, read_rows, write_rows

GENERATORS = {"shipped": None, "0.1.0": RELEASED_GENERATOR}
_DIM_GLASS = np.array([222, 217, 215])


def _on_dim_glass(manifest: Path, weights: Path | None) -> dict[str, float]:
    """Each frozen test image is dimmed until its glass has that colour."""
    converter, changes = api.load_converter(weights), []
    entries = [entry for entry in read_manifest(manifest) if (entry.domain, entry.split) == ("frozen", "test")]
    for field in FieldSampler(converter.tiler)(entries):
        if glass_change(field.pixels, field.pixels) is not None:
            glass = np.median(field.pixels[looks_like_glass(field.pixels)], axis=0)
            dim = cv2.multiply(field.pixels, (*(_DIM_GLASS / glass).tolist(), 0))
            conversion = converter.open(slide_from_pixels(dim))
            changes.append(glass_change(dim, conversion.read(conversion.bounds)))
    measured = [change for change in changes if change is not None]
    return {"images": len(measured), "mean": float(np.mean(measured)), "worst": max(measured)}


def _lung_predictions(cores: Path, folder: Path, **conversion: object) -> Path:
    """Only frozen images are converted, so the cores are passed off as that."""
    rows = [row | {"path": cores.parent / row["path"], "domain": "frozen"} for row in read_rows(cores)]
    folder.mkdir()
    api.features(write_rows(folder / "cores.csv", rows), folder / "bags", **conversion)
    api.crossval(folder / "bags/bags.csv", folder / "model", train_on="generated" if conversion else "frozen")
    return folder / "model/predictions.csv"


def run(data: Path, work: Path) -> Iterator[Figure]:
    manifest, cores = write_manifest(data, work / "starter.csv"), data / "lung-cores/cores.csv"
    results = api.evaluate(manifest, work / "evaluation", compare_weights=[GENERATORS["0.1.0"]], labelled_dir=cores)
    whole = results["cohorts"]["all"]
    yield "test patients", {key: value for key, value in whole.items() if key != "methods"}
    for name, figures in whole["methods"].items():
        yield results["titles"][name], figures
    with tempfile.TemporaryDirectory() as folder:
        original = _lung_predictions(cores, Path(folder, "original"))
        for name, weights in GENERATORS.items():
            yield f"{name}, change on dim glass", _on_dim_glass(manifest, weights)
            converted = _lung_predictions(cores, Path(folder, name), convert=True, generator_weights=weights)
            both = compare(original, converted, Path(folder, f"{name}-comparison"))
            aurocs = [figures["auroc"] for figures in both["sets"].values()]
            yield f"{name}, lung cores by CLAM", {"auroc": aurocs, "difference": both["difference"]["auroc"]}
