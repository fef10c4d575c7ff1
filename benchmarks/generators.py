"""`gas convert` with the shipped generator and with that of 0.1.0, on 1,000 tiles."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, gas, machine, per_tile
from benchmarks.readability import GENERATORS
from benchmarks.slides import build_slide


def run(data: Path, work: Path) -> Iterator[Figure]:
    yield "machine", machine()
    slide = build_slide(data, work, 1000)
    for precision in dict.fromkeys((machine()["precision"], "float32")):
        for name, weights in GENERATORS.items():
            figures = gas(
                "convert", slide, "-o", "out", "--precision", precision, *["--weights", weights] * bool(weights)
            )
            figures = per_tile(figures, "convert", slide, precision=precision)
            yield f"{name} in {precision}", {key: figures[key] for key in ("seconds", "speed_up", "peak_gib")}
