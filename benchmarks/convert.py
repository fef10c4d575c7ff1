"""The whole `gas convert` process against the published generator alone."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, gas, gflop, matrix_gflops, paper_tile_seconds, seconds
from benchmarks.slides import build_slide
from gas_monai import api
from gas_monai.files import read_record
from gas_monai.geometry import Region
from gas_monai.slides.reader import open_slide
from gas_monai.stats.change import structure_change

# Tiles, µm/px and codec. Real scanners are never at exactly 0.5 or 0.25, which costs a resampling.
SLIDES = [
    (1000, 0.5, "jpeg"),
    (1000, 0.499, "jpeg"),
    (1000, 0.2527, "jpeg"),
    (1000, 0.499, "j2k"),
    (1000, 0.2527, "j2k"),
    (3400, 0.499, "jpeg"),
    (10_000, 0.5, "jpeg"),
]


def run(data: Path, work: Path) -> Iterator[Figure]:
    converter, baseline = api.load_converter(), paper_tile_seconds()
    tile_gflop = gflop(converter.network, 512)
    yield (
        "baseline",
        {
            "paper_tile_seconds": baseline,
            "tile_gflop": tile_gflop,
            **{name: matrix_gflops(name) for name in ("float32", converter.precision)},
        },
    )

    def convert(slide: Path, precision: str, *options: object) -> dict[str, float]:
        (work / "out.tiff.json").unlink(missing_ok=True)
        figures = gas("convert", slide, "-o", work / "out.tiff", "--precision", precision, *options)
        tiles = read_record(work / "out.tiff.json")["tiles_converted"]
        per_tile = figures["seconds"] / tiles
        return figures | {
            "tiles": tiles,
            "ms_a_tile": 1000 * per_tile,
            "speed_up": baseline / per_tile,
            "matrix_share": tile_gflop / per_tile / matrix_gflops(precision),
        }

    yield "TCGA-CR-7395", convert(data / "slides/TCGA-CR-7395-01A-01-TS1.svs", converter.precision, "--mpp", 1.0)
    first = build_slide(data, work, *SLIDES[0])
    yield "1000 tiles at 0.5, jpeg, float32", convert(first, "float32")
    tile = open_slide(first).read(Region(1024, 1024, 512, 512))
    yield (
        "change score on one core",
        {"ms_a_tile": 10 * seconds(lambda: [structure_change(tile, tile) for _ in range(100)], 3)},
    )
    for tiles, mpp, codec in SLIDES:
        yield (
            f"{tiles} tiles at {mpp}, {codec}",
            convert(build_slide(data, work, tiles, mpp, codec), converter.precision),
        )
