"""`gas experiment` on the lung cores, as they are and with simulated freezing, and what else its classifier refuses."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import Figure
from gas_monai import api
from gas_monai.bundle import GENERATION, Bundle
from gas_monai.slides.filters import Verdict
from gas_monai.slides.reader import open_slide
from gas_monai.slides.tiling import Tiler
from gas_monai.tables.manifest import read_manifest
from tests.samples import write_rows


def _with_frozen_copies(cores: Path, folder: Path) -> Path:
    """Each core, and a copy that the generator's own training simulator has damaged. No classifier trains on a copy.

    A copy is left out where the tile filter takes all of it for a blurred scan, since it then has no bag.
    """
    simulator = Bundle(GENERATION, ["train.json"], **{"simulator#transforms#0#intact_share": 0.0})["simulator"]
    simulator.set_random_state(0)
    folder.mkdir(exist_ok=True)
    rows = []
    for entry in read_manifest(cores):
        copy = folder / f"{entry.slide_id}-frozen.png"
        with open_slide(entry.file, entry.mpp) as slide:
            pixels = simulator({"image": slide.read(slide.bounds())})["image"]
        if not copy.exists():
            Image.fromarray(pixels).save(copy, compress_level=1)
        row = {"slide_id": entry.slide_id, "case_id": entry.case_id, "label": entry.label}
        rows += [row | {"path": entry.file, "domain": "ffpe", "mpp": entry.mpp}]
        with open_slide(copy, 0.5) as slide:
            if any(tile.verdict is Verdict.KEPT for tile in Tiler()(slide)):
                rows += [row | {"path": copy, "domain": "frozen", "mpp": 0.5}]
    return write_rows(folder / "cores.csv", rows)


def _strangers(data: Path, work: Path) -> dict[str, Path]:
    """Manifests of other tissue. The FFPE images are one a patient, and may include some lung."""
    ffpe = {entry.case_id: entry.file for entry in read_manifest(data / "ffpe/ffpe.csv")}
    rows = {
        "skin": [{"path": data / "slides/CMU-1-Small-Region.svs", "domain": "ffpe"}],
        "skin, converted": [{"path": data / "slides/CMU-1-Small-Region.svs", "domain": "frozen"}],
        "head and neck, converted": [{"path": data / "slides/TCGA-CR-7395-01A-01-TS1.svs", "mpp": 1.0}],
        "FFPE of many organs": [{"path": path, "domain": "ffpe", "mpp": 0.5} for path in ffpe.values()],
    }
    return {name: write_rows(work / f"strangers-{number}.csv", rows[name]) for number, name in enumerate(rows)}


def run(data: Path, work: Path) -> Iterator[Figure]:
    cores, settings = data / "lung-cores/cores.csv", {"task": "lung", "features_dir": work / "core-bags"}
    for name, manifest in (("cores", cores), ("frozen-cores", _with_frozen_copies(cores, work / "copies"))):
        (group,) = api.experiment(manifest, work / name, tracking_dir=work, **settings)["groups"]
        yield name, group
    for name, manifest in _strangers(data, work).items():
        records = api.classify(manifest, work / manifest.stem, weights=work / "cores/classifier-ffpe")
        yield name, {"images": len(records), "outside": int(np.sum([record["outside"] for record in records]))}
