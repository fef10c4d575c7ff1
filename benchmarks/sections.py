"""The commands on a whole section of 15 × 15 mm."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.interfaces import CASE_ALONE, command, timed
from benchmarks.measure import Figure, machine
from benchmarks.slides import SECTION_TILES, build_slide, untrained_classifier


def run(data: Path, work: Path) -> Iterator[Figure]:
    yield "machine", machine()
    slide, features = build_slide(data, work, SECTION_TILES), ("tile", "convert", "assess", CASE_ALONE, "case")
    yield from timed(command, "a section", slide, untrained_classifier(work), features)
