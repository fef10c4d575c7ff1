"""Every feature through every interface: one tile, a small slide and a section, at both scales and in both codecs."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import interfaces
from benchmarks.measure import Figure, machine, per_tile
from benchmarks.slides import build_slide, build_tile, untrained_classifier

# Real scanners are never at exactly 0.5 or 0.25 µm/px, which costs a resampling.
FORMATS = {
    "20× JPEG": (0.499, "jpeg"),
    "40× JPEG": (0.2527, "jpeg"),
    "20× JPEG 2000": (0.499, "j2k"),
    "40× JPEG 2000": (0.2527, "j2k"),
}
# A section takes minutes, so only the command gets it in every format; `whole_matrix` has the rest.
SECTION_FORMATS = {
    interfaces.command: list(FORMATS),
    interfaces.python_api: ["20× JPEG"],
    interfaces.bundle_run: ["40× JPEG"],
    interfaces.viewer: ["20× JPEG 2000"],
    interfaces.label: ["20× JPEG"],
    interfaces.deploy: ["40× JPEG"],
}


def run(data: Path, work: Path, whole: bool = False) -> Iterator[Figure]:
    classifier = untrained_classifier(work)
    yield "machine", machine()
    for interface, section_formats in SECTION_FORMATS.items():
        inputs = {"one tile": build_tile(data, work)}
        for size, tiles, names in (("small", 100, FORMATS), ("section", 3400, FORMATS if whole else section_formats)):
            inputs |= {f"{size}, {name}": build_slide(data, work, tiles, *FORMATS[name]) for name in names}
        for name, slide in inputs.items():
            for feature, figures in interface(slide, classifier):
                yield f"{interface.__name__}, {feature}, {name}", per_tile(figures, feature, slide)
