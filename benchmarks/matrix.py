"""Every feature through every interface: one tile, a small slide and a section, at both scales and in both codecs."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import interfaces
from benchmarks.measure import Figure, machine, per_tile
from benchmarks.slides import FORMATS, build_slide, build_tile, untrained_classifier

# A section takes minutes, so each interface gets it in one format; `whole_matrix` has the rest.
SECTION_FORMAT = {
    interfaces.command: "20× JPEG",
    interfaces.python_api: "40× JPEG",
    interfaces.bundle_run: "40× JPEG 2000",
    interfaces.viewer: "20× JPEG 2000",
    interfaces.label: "20× JPEG",
    interfaces.deploy: "40× JPEG 2000",
}


def run(data: Path, work: Path, whole: bool = False) -> Iterator[Figure]:
    classifier = untrained_classifier(work)
    yield "machine", machine()
    for interface, section_format in SECTION_FORMAT.items():
        inputs = {"one tile": build_tile(data, work)}
        for size, tiles, names in (("small", 100, FORMATS), ("section", 3400, FORMATS if whole else [section_format])):
            inputs |= {f"{size}, {name}": build_slide(data, work, tiles, *FORMATS[name]) for name in names}
        for name, slide in inputs.items():
            for feature, figures in interface(slide, classifier):
                yield f"{interface.__name__}, {feature}, {name}", per_tile(figures, feature, slide)
