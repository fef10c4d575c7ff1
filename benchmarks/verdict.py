"""Seconds from starting `gas case` on a section of 3,400 tiles until it prints the verdict."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, paper_tile_seconds
from benchmarks.plain_cpu import AVX2_ONLY
from benchmarks.slides import FORMATS, SECTION_TILES, build_slide, untrained_classifier
from tests.processes import running


def run(data: Path, work: Path) -> Iterator[Figure]:
    baseline, classifier = paper_tile_seconds(), untrained_classifier(work)
    for name, options, environment in (
        ("20× JPEG", [], {}),
        ("20× JPEG", ["--classifier", str(classifier)], {}),
        ("20× JPEG", ["--precision", "float32"], AVX2_ONLY),
        ("40× JPEG 2000", [], {}),
    ):
        slide = build_slide(data, work, SECTION_TILES, *FORMATS[name])
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "gas_monai", "case", slide, "-o", folder, *options]
            start = time.perf_counter()
            with running(command, environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
                line, seconds = process.stdout.readline().strip(), time.perf_counter() - start
                process.kill()
        yield " ".join([name, *options[:1]]), {"seconds": seconds, "baselines": seconds / baseline, "printed": line}
