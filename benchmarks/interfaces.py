"""Start-up of every command, and one tile and a small slide through every interface."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, gas, paper_tile_seconds, seconds, whole_process
from benchmarks.slides import build_slide, untrained_classifier
from gas_monai import api
from gas_monai.bundle import GENERATION
from gas_monai.geometry import Region
from gas_monai.slides.reader import open_slide
from gas_monai.slides.writer import encode_png
from tests.processes import extra_python, serving
from tests.support import bundle_command


def run(data: Path, work: Path) -> Iterator[Figure]:
    studies, classifier = work / "studies", untrained_classifier(work)
    studies.mkdir(exist_ok=True)
    slide = Path(shutil.copy(build_slide(data, work, 100, 0.499), studies / "small.svs"))
    tile = work / "tile.png"
    tile.write_bytes(encode_png(open_slide(slide).read(Region(1024, 1024, 512, 512)), mpp=0.5))
    yield "baseline", {"paper_tile_seconds": paper_tile_seconds()}
    yield "gas --help", gas("--help")
    yield "gas check", gas("check", data / "bags/tcga-lung.csv")
    options = {
        "tile": [],
        "convert": [],
        "assess": [],
        "features": [],
        "classify": ["--weights", classifier],
        "case": ["--classifier", classifier],
    }
    for command, extra in options.items():
        yield (
            f"gas {command}",
            {
                name: gas(command, source, "-o", "out", *extra)
                for name, source in (("one tile", tile), ("100 tiles", slide))
            },
        )

    yield (
        "monai.bundle run, 100 tiles",
        whole_process(*bundle_command(GENERATION, ["inference.json"], "inference", dataset_dir=slide)),
    )
    yield (
        "Python API, 100 tiles",
        whole_process(sys.executable, "-c", f"import gas_monai; gas_monai.convert({str(slide)!r}, 'out')"),
    )
    conversion = api.load_converter().open(open_slide(slide))
    yield (
        "Python API, one tile once open",
        {"seconds": seconds(lambda: conversion.read(Region(1024, 1024, 512, 512)), 3)},
    )
    if python := extra_python("deploy"):
        yield "Deploy, 100 tiles", whole_process(python, "-m", "gas_monai.deploy", "-i", slide, "-o", "out")
    if python := extra_python("label"):
        with serving("label", studies, "--classifier", classifier, python=python) as client:
            one, whole = json.dumps({"location": [1024, 1024], "size": [512, 512]}), json.dumps({"size": [0, 0]})

            def timed(route: str, output: str, repeats: int = 1, **form: str) -> dict[str, float]:
                return {
                    "seconds": seconds(
                        lambda: client.post(
                            route, params={"image": "small", "output": output}, data=form
                        ).raise_for_status(),
                        repeats,
                    )
                }

            yield "Label, one tile once open", timed("/infer/generation", "image", 3, params=one)
            for model in ("assessment", "support"):
                yield f"Label, {model} of 100 tiles", timed(f"/infer/wsi_v2/{model}", "asap", wsi=whole)
