"""Conversion of a section through the other interfaces."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.interfaces import bundle_run, label, python_api, timed, viewer
from benchmarks.measure import Figure
from benchmarks.slides import SECTION_TILES, build_slide, untrained_classifier


def run(data: Path, work: Path) -> Iterator[Figure]:
    section, classifier = build_slide(data, work, SECTION_TILES), untrained_classifier(work)
    for interface in (python_api, bundle_run, viewer, label):
        yield from timed(interface, "a section", section, classifier, ["convert"])
