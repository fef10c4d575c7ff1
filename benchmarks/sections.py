"""Every feature through every interface on a whole section, which takes minutes: so each interface gets one format."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.interfaces import INTERFACES, Interface, timed
from benchmarks.measure import Figure, machine
from benchmarks.slides import FORMATS, build_slide, untrained_classifier

_FORMAT_OF_EACH = ("20× JPEG", "40× JPEG", "40× JPEG 2000", "20× JPEG 2000", "20× JPEG", "40× JPEG 2000")
ONE_EACH = list(zip(INTERFACES, _FORMAT_OF_EACH, strict=True))


def run(data: Path, work: Path, pairs: Iterable[tuple[Interface, str]] = ONE_EACH) -> Iterator[Figure]:
    yield "machine", machine()
    classifier = untrained_classifier(work)
    for interface, name in pairs:
        yield from timed(interface, name, build_slide(data, work, 3400, *FORMATS[name]), classifier)
