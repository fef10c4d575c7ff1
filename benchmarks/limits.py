"""A slide ten times the size of a section, to show that time grows with it and memory does not."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, gas, per_tile
from benchmarks.slides import SECTION_TILES, build_slide


def run(data: Path, work: Path) -> Iterator[Figure]:
    tenfold = build_slide(data, work, 10 * SECTION_TILES)
    yield "assess --quick", gas("assess", tenfold, "-o", "out", "--quick")
    yield "convert", per_tile(gas("convert", tenfold, "-o", "out"), "convert", tenfold)
