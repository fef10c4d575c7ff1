"""Conversion of a section through the other interfaces, and of 1,000 tiles from each format."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.interfaces import bundle_run, command, label, python_api, timed, viewer
from benchmarks.measure import Figure
from benchmarks.slides import FORMATS, SECTION_TILES, build_slide, untrained_classifier


def run(data: Path, work: Path) -> Iterator[Figure]:
    section, classifier = build_slide(data, work, SECTION_TILES), untrained_classifier(work)
    for interface in (python_api, bundle_run, viewer, label):
        yield from timed(interface, "a section", section, classifier, ["convert"])
    for name, scanner in FORMATS.items():
        yield from timed(command, name, build_slide(data, work, 1000, *scanner), classifier, ["convert"])
