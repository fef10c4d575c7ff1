"""Converting a whole slide to a file, with its change map and record."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gas_monai import SYNTHETIC_NOTICE
from gas_monai.data.sampling import open_entry
from gas_monai.data.cohort import progress_bar
from gas_monai.engines.conversion import Conversion, Converter
from gas_monai.engines.devices import network_map
from gas_monai.data.provenance import once, recipe
from gas_monai.errors import GasError
from gas_monai.files import exclusive
from gas_monai.geometry import Region
from gas_monai.slides.filters import Verdict
from gas_monai.slides.maps import BLUE, RED, Annotation, heat_map, write_geojson
from gas_monai.slides.reader import is_plain_image
from gas_monai.slides.tiling import Tile
from gas_monai.slides.writer import BLOCK_PX, TIFF_SUFFIXES, is_synthetic, open_writer, save_png
from gas_monai.stats.change import FLAG_THRESHOLD, Change, structure_change
from gas_monai.tables.manifest import Entry, stem


@dataclass(frozen=True)
class TileReport:
    region: Region
    verdict: Verdict
    change: Change


def convert_block(conversion: Conversion, block: Region) -> tuple[Any, list[tuple[Tile, TileReport]]]:
    """Generated pixels of one of `bounds.split(BLOCK_PX)`, and the tissue tiles in it."""
    tiling = conversion.tiling
    frozen, generated = conversion.pair(block)
    tiles = []
    for region in block.split(tiling.grid.tile_px):
        if tiling.tissue_share(region) > 0:
            before, after = frozen[region.within(block)], generated[region.within(block)]
            tile = Tile(region, before, tiling.judge(region, before), after)
            tiles.append((tile, TileReport(region, tile.verdict, structure_change(before, after))))
    return generated, tiles


def stream_conversion(
    conversion: Conversion,
    output: Path,
    lossless: bool = False,
    on_block: Callable[[list[Tile]], object] | None = None,
) -> Iterator[list[TileReport]]:
    """Writes the converted slide, yielding after each block. Nothing appears at `output` unless it is exhausted.

    `on_block` sees each block's tissue tiles, in the thread that converted them.
    """
    if BLOCK_PX % conversion.tiling.grid.tile_px:
        raise GasError(f"tile_px must divide {BLOCK_PX} for conversion.")
    with closing(open_writer(output, conversion.bounds, conversion.tiling.grid.mpp, lossless)) as writer:

        def process(block: Region) -> list[TileReport]:
            generated, tiles = convert_block(conversion, block)
            writer.add(block, generated)
            if on_block:
                on_block([tile for tile, _ in tiles])
            return [report for _, report in tiles]

        yield from network_map(process, conversion.bounds.split(BLOCK_PX))
        writer.finish()


def companions(output: Path) -> tuple[Path, Path, Path]:
    """The record, the change map's picture and its GeoJSON."""
    record, picture, geojson = (output.with_name(output.name + end) for end in (".json", ".change.png", ".change.geojson"))
    return record, picture, geojson


def write_conversion(
    conversion: Conversion, output: Path, lossless: bool = False, on_block: Callable[[list[Tile]], object] | None = None
) -> dict[str, Any]:
    """The converted slide and its change map, with a progress bar. Returns what the record says of them."""
    tiling, reports = conversion.tiling, []
    if output.exists() and not is_synthetic(output):
        raise GasError(f"{output}: exists and was not made by gas-monai, so it is left alone. Choose another output.")
    with exclusive(output), progress_bar(tiling.slide.path.name, len(tiling.regions)) as bar:
        for block_reports in stream_conversion(conversion, output, lossless, on_block):
            reports += block_reports
            bar.update(len(block_reports))
    return write_change_map(conversion, output, reports)


def write_change_map(conversion: Conversion, output: Path, reports: Sequence[TileReport]) -> dict[str, Any]:
    tiling, (_, picture, geojson) = conversion.tiling, companions(output)
    flagged = [report for report in reports if report.change.flagged]
    blurred = [report for report in reports if report.verdict is Verdict.BLURRED]
    scores = {report.region: report.change.score for report in reports}
    title = "Haematoxylin structure added or lost by the conversion (research use only)"
    save_png(picture, heat_map(tiling.tissue, tiling.grid, scores, title, (0, FLAG_THRESHOLD), (r.region for r in flagged)))
    write_geojson(geojson, tiling.grid, map(_annotation, reports))

    def corners(chosen: Sequence[TileReport]) -> list[list[int]]:
        return [[box.x, box.y] for box in (tiling.grid.level0(report.region) for report in chosen)]

    return {
        "synthetic": True,
        "notice": SYNTHETIC_NOTICE,
        "reader": tiling.slide.backend.name,
        "source_mpp": list(tiling.slide.mpp),
        "mpp": tiling.grid.mpp,
        "size": [conversion.bounds.width, conversion.bounds.height],
        "tissue_mm2": round(tiling.tissue.area_mm2, 4),
        "tiles_converted": len(reports),
        "tiles_flagged": len(flagged),
        "tiles_blurred": len(blurred),
        "largest_change": round(max(scores.values(), default=0.0), 4),
        "flagged": corners(flagged),
        "blurred": corners(blurred),
    }


def _annotation(report: TileReport) -> Annotation:
    change = report.change
    measurements = {"change": change.score, "added": change.added, "lost": change.lost}
    name, colour = ("Nuclei may have changed", RED) if change.flagged else ("Converted", BLUE)
    return Annotation(report.region, name, colour, measurements | {"blurred": report.verdict is Verdict.BLURRED})


class ConvertJob:
    """`output` is the one file to write if it ends in .tiff, .ome.tif or .png, and otherwise a folder."""

    def __init__(self, converter: Converter, output: str | Path, lossless: bool = False) -> None:
        self.converter, self.output, self.lossless = converter, Path(str(output)).absolute(), lossless
        if self.output.suffix.lower() in (".jpg", ".jpeg", ".svs", ".ndpi", ".dcm") or (
            self.output.is_file() and not self._is_one_file
        ):
            raise GasError(f"{output}: cannot be written. Name a folder, or a file ending in .tiff, .ome.tif or .png.")

    @property
    def _is_one_file(self) -> bool:
        return self.output.suffix.lower() in (*TIFF_SUFFIXES, ".png")

    def outputs(self, entry: Entry) -> list[Path]:
        name = stem(entry.file) + (".png" if is_plain_image(entry.file) else ".tiff")
        image = self.output if self._is_one_file else self.output / name
        return [image, *companions(image)]

    def made_from(self, entry: Entry) -> dict[str, Any]:
        settings = {"precision": self.converter.precision, "lossless": self.lossless}
        return recipe(entry, self.converter.tiler, **settings) | {"weights_sha256": self.converter.weights_sha256}

    def __call__(self, entry: Entry) -> dict[str, Any]:
        image, record, *maps = self.outputs(entry)

        def work() -> dict[str, Any]:
            with open_entry(entry) as slide:
                return write_conversion(self.converter.open(slide), image, self.lossless)

        return once(record, self.made_from(entry), [image, *maps], work) | {"output": str(image)}

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        if record["skipped"]:
            return f"{record['output']}: skipped, already converted with these weights and settings."
        return (
            f"{record['output']}: synthetic, for research use; {record['tiles_converted']} tiles converted, "
            f"{record['tiles_flagged']} flagged for changed nuclei, {record['tiles_blurred']} blurred."
        )

    def finish(self, done: object) -> None:
        """Each slide stands alone."""
