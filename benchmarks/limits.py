"""Conversion and scoring at their edges: each format, real scans, float32, a tenfold slide, and the bare backbone."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.measure import Figure, gas, machine, per_tile, seconds
from benchmarks.slides import FORMATS, build_slide, build_tile
from gas_monai import api
from gas_monai.networks.backbones import DINOV2_S, load_backbone
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.stats.change import structure_change
from tests.samples import read_all

_REAL_SLIDES = {"TCGA-CR-7395-01A-01-TS1.svs": 1.0, "breast-pink-glass.jpg": 0.69}


def _bare_tiles_per_second(blocks: int, precision: str) -> float:
    """The backbone alone on batches that are already in memory, at its best batch size."""
    dtype, backbone = getattr(torch, precision), load_backbone(DINOV2_S, 224)
    backbone.blocks = backbone.blocks[:blocks]
    BatchRunner(backbone, "cpu", precision)  # tunes it as the product does
    with torch.inference_mode():
        batches = (torch.rand(size, 3, 224, 224, dtype=dtype) for size in (8, 32))
        return max(len(batch) / seconds(lambda batch=batch: backbone(batch), 3, warm_up=True) for batch in batches)


def _scoring(slide: Path) -> dict[str, float]:
    scorer, records = api.load_scorer(), []
    blocks, precision = len(scorer.runner.network.vit.blocks), scorer.runner.precision
    with tempfile.TemporaryDirectory() as folder:
        elapsed = seconds(lambda: records.extend(api.assess(slide, folder)))
    rate = records[0]["tiles_scored"] / elapsed
    return {
        "tiles_a_second": rate,
        "of_bare_backbone": rate / _bare_tiles_per_second(12, precision),
        "of_its_blocks_in_use": rate / _bare_tiles_per_second(blocks, precision),
    }


def run(data: Path, work: Path) -> Iterator[Figure]:
    yield "machine", machine()
    for name, scanner in FORMATS.items():
        slide = build_slide(data, work, 3400, *scanner)
        yield f"section, {name}", per_tile(gas("convert", slide, "-o", "out"), "convert", slide)
    for name, mpp in _REAL_SLIDES.items():
        slide = data / "slides" / name
        yield name, per_tile(gas("convert", slide, "-o", "out.tiff", "--mpp", mpp), "convert", slide, mpp)
    slide, tile = build_slide(data, work, 1000), read_all(build_tile(data, work))
    for precision in dict.fromkeys((machine()["precision"], "float32")):
        figures = gas("convert", slide, "-o", "out", "--precision", precision)
        yield f"1,000 tiles in {precision}", per_tile(figures, "convert", slide, precision=precision)
    yield "change score", {"ms_a_tile": 10 * seconds(lambda: [structure_change(tile, tile) for _ in range(100)], 3)}
    yield "scoring 1,000 tiles", _scoring(slide)
    tenfold = build_slide(data, work, 34_000)
    yield "34,000 tiles, assess --quick", gas("assess", tenfold, "-o", "out", "--quick")
    yield "34,000 tiles", per_tile(gas("convert", tenfold, "-o", "out"), "convert", tenfold)
