"""Every feature through every interface, on one tile and on a small slide."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.interfaces import INTERFACES, timed
from benchmarks.measure import Figure, machine
from benchmarks.slides import build_slide, build_tile, untrained_classifier


def run(data: Path, work: Path) -> Iterator[Figure]:
    yield "machine", machine()
    inputs = {"one tile": build_tile(data, work), "100 tiles": build_slide(data, work, 100)}
    classifier = untrained_classifier(work)
    for interface in INTERFACES:
        for name, slide in inputs.items():
            yield from timed(interface, name, slide, classifier)
