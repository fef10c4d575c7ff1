"""Seconds from starting `gas case` on a section of 3,400 tiles until it prints the verdict."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, paper_tile_seconds
from benchmarks.slides import FORMATS, build_slide, untrained_classifier

_TILES = 3400


def run(data: Path, work: Path) -> Iterator[Figure]:
    baseline, classifier = paper_tile_seconds(), untrained_classifier(work)
    for name in ("20× JPEG", "40× JPEG 2000"):
        slide = build_slide(data, work, _TILES, *FORMATS[name])
        for options in ([], ["--precision", "float32"], ["--classifier", str(classifier)]):
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, "-m", "gas_monai", "case", str(slide), "-o", folder, *options]
                start = time.perf_counter()
                with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
                    line, seconds = process.stdout.readline().strip(), time.perf_counter() - start
                    process.kill()
            figures = {"seconds": seconds, "baseline_tiles": seconds / baseline, "printed": line}
            yield " ".join([name, *options[:1]]), figures
