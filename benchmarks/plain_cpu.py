"""The commands on 1,000 tiles, with them and the baseline held to what a processor without bfloat16 or AVX-512 has."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import Figure, gas, tissue_tiles
from benchmarks.slides import FORMATS, build_slide, untrained_classifier

AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
_BASELINE = "from benchmarks.measure import paper_tile_seconds; print(paper_tile_seconds())"


def run(data: Path, work: Path) -> Iterator[Figure]:
    held = os.environ | AVX2_ONLY
    baseline = float(
        subprocess.check_output([sys.executable, "-c", _BASELINE], env=held, cwd=Path(__file__).parents[1])
    )
    for name, feature, *options in (
        *((name, "convert") for name in FORMATS),
        ("20× JPEG", "case"),
        ("20× JPEG", "case", "--classifier", untrained_classifier(work)),
    ):
        slide = build_slide(data, work, 1000, *FORMATS[name])
        with patch.dict(os.environ, AVX2_ONLY):
            figures = gas(feature, slide, "-o", "out", "--precision", "float32", *options)
        speed_up = baseline * tissue_tiles(slide) / figures["seconds"]
        yield " ".join([feature, *options[:1], name]), figures | {"baseline_seconds": baseline, "speed_up": speed_up}
