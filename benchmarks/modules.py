"""Assessment, features and the whole case, against the bare backbone and against conversion alone."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.measure import Figure, gas, seconds
from benchmarks.slides import build_slide, untrained_classifier
from gas_monai import api
from gas_monai.engines.encoding import BatchRunner
from gas_monai.networks.encoders import DINOV2_S, load_backbone


def bare_tiles_per_second(blocks: int, precision: str) -> float:
    """The backbone alone on batches that are already in memory, at its best batch size."""
    dtype, backbone = getattr(torch, precision), load_backbone(DINOV2_S, 224)
    backbone.blocks = backbone.blocks[:blocks]
    BatchRunner(backbone, "cpu", precision)  # tunes it as the product does
    with torch.inference_mode():
        batches = (torch.rand(size, 3, 224, 224, dtype=dtype) for size in (8, 32))
        return max(len(batch) / seconds(lambda batch=batch: backbone(batch), 3, warm_up=True) for batch in batches)


def run(data: Path, work: Path) -> Iterator[Figure]:
    slide, section = build_slide(data, work, 1000), build_slide(data, work, 3400, 0.499)
    scorer = api.load_scorer()
    blocks, precision = len(scorer.runner.network.vit.blocks), scorer.runner.precision
    with tempfile.TemporaryDirectory() as folder:
        records = []
        elapsed = seconds(lambda: records.extend(api.assess(slide, folder)))
    rate = records[0]["tiles_scored"] / elapsed
    yield (
        "assess, API",
        {
            "tiles_a_second": rate,
            "of_bare_backbone": rate / bare_tiles_per_second(12, precision),
            "of_its_blocks_in_use": rate / bare_tiles_per_second(blocks, precision),
        },
    )
    yield "assess, 1000 tiles", gas("assess", slide, "-o", "out")
    yield "assess --quick, 10000 tiles", gas("assess", build_slide(data, work, 10_000), "-o", "out", "--quick")
    yield "features, 1000 tiles", gas("features", slide, "-o", "out")
    alone = gas("convert", section, "-o", "out")
    case = gas("case", section, "-o", "out", "--classifier", untrained_classifier(work))
    yield "case with a classifier, 3400 tiles", case | {"times_convert": case["seconds"] / alone["seconds"]}
