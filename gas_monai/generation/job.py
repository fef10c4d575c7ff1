"""Converting a whole slide to a file, with its change map and record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai import SYNTHETIC_NOTICE
from gas_monai.errors import GasError
from gas_monai.generation.conversion import Conversion, Converter
from gas_monai.geometry import Region, in_reading_order
from gas_monai.jobs.records import once, recipe
from gas_monai.progress import progress_bar
from gas_monai.slides.filters import Verdict
from gas_monai.slides.maps import GREEN, GREY, Annotation, heat_map, write_geojson
from gas_monai.slides.reader import is_plain_image
from gas_monai.slides.tiling import Tile, Tiling
from gas_monai.slides.writer import BLOCK_PX, TIFF_SUFFIXES, save_png, writing
from gas_monai.stats.change import FLAG_THRESHOLD, MOST_FADING, Change, structure_change
from gas_monai.tables.manifest import Entry, stem


@dataclass(frozen=True)
class TileReport:
    region: Region
    verdict: Verdict
    change: Change


# A block, its frozen and generated pixels, and the tissue tiles in it.
Observer = Callable[[Region, np.ndarray, np.ndarray, list[tuple[Tile, TileReport]]], object]


def companions(output: Path) -> tuple[Path, Path, Path]:
    """The record, the change map's picture and its GeoJSON."""
    record, picture, geojson = (
        output.with_name(output.name + end) for end in (".json", ".change.png", ".change.geojson")
    )
    return record, picture, geojson


def write_conversion(
    conversion: Conversion, output: Path, lossless: bool = False, observer: Observer | None = None
) -> tuple[dict[str, Any], list[TileReport]]:
    """Writes the converted slide and its change map. Returns what the record says of them, and each tile's report.

    `observer` sees every block, in the thread that converted it; an exception from it leaves no output.
    """
    tiling, reports = conversion.tiling, []
    if BLOCK_PX % tiling.grid.tile_px:
        raise GasError(f"tile_px must divide {BLOCK_PX} for conversion.")
    with (
        writing(output, conversion.bounds, tiling.grid.mpp, lossless, conversion.notice) as write,
        progress_bar(tiling.slide.path.name, len(tiling.regions)) as advance,
    ):

        def process(block: Region) -> list[TileReport]:
            frozen, generated = conversion.pair(block)
            tiles = [
                (tile, TileReport(tile.region, tile.verdict, structure_change(tile.pixels, tile.converted)))
                for tile in tiling.cut(block, frozen, generated)
                if tile.converted is not None
            ]
            write(block, generated)
            if observer:
                observer(block, frozen, generated, tiles)
            return [report for _, report in tiles]

        for block_reports in conversion.placement.map(process, in_reading_order(conversion.bounds.split(BLOCK_PX))):
            reports += block_reports
            advance(len(block_reports))
    reports.sort(key=lambda report: tiling.grid.index(report.region))
    _, picture, geojson = companions(output)
    save_png(picture, change_picture(tiling, reports))
    write_geojson(geojson, tiling.grid, map(_annotation, reports))
    return _summary(tiling, reports), reports


def change_picture(tiling: Tiling, reports: Sequence[TileReport]) -> np.ndarray:
    scores = {report.region: report.change.score for report in reports}
    flagged = (report.region for report in reports if report.change.flagged)
    title = "Haematoxylin structure added, lost or faded by the conversion (research use only)"
    return heat_map(tiling.tissue, tiling.grid, scores, title, (FLAG_THRESHOLD / 2, FLAG_THRESHOLD), flagged)


def _summary(tiling: Tiling, reports: Sequence[TileReport]) -> dict[str, Any]:
    flagged = [report for report in reports if report.change.flagged]
    blurred = [report for report in reports if report.verdict is Verdict.BLURRED]

    def corners(chosen: Sequence[TileReport]) -> list[list[int]]:
        return [[box.x, box.y] for box in (tiling.grid.level0(report.region) for report in chosen)]

    return {
        "synthetic": True,
        "notice": SYNTHETIC_NOTICE,
        "reader": tiling.slide.backend.name,
        "reader_notes": list(tiling.slide.backend.notes),
        "source_mpp": list(tiling.slide.mpp),
        "mpp": tiling.grid.mpp,
        "size": [tiling.grid.bounds.width, tiling.grid.bounds.height],
        "tissue_mm2": round(tiling.tissue.area_mm2, 4),
        "tiles_converted": len(reports),
        "tiles_flagged": len(flagged),
        "tiles_faded": sum(report.change.faded > MOST_FADING for report in reports),
        "tiles_blurred": len(blurred),
        "largest_change": round(max(report.change.score for report in reports), 4),
        "flagged": corners(flagged),
        "blurred": corners(blurred),
    }


def _annotation(report: TileReport) -> Annotation:
    change = report.change
    measurements = {"change": change.score, "added": change.added, "lost": change.lost, "faded": change.faded}
    warning = "Nuclei have faded" if change.faded > MOST_FADING else "Nuclei may have changed"
    name, colour = (warning, GREEN) if change.flagged else ("Converted", GREY)
    return Annotation(report.region, name, colour, measurements | {"blurred": report.verdict is Verdict.BLURRED})


class ConvertJob:
    """`output` is the one file to write if it ends in .tiff, .ome.tif or .png, and otherwise a folder."""

    def __init__(self, converter: Converter, output: str | Path, lossless: bool = False) -> None:
        self.converter, self.output, self.lossless = converter, Path(output).absolute(), lossless
        if self.output.suffix.lower() in (".jpg", ".jpeg", ".bmp", ".webp", ".svs", ".ndpi", ".dcm") or (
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
        made_from = recipe(entry, self.converter.tiler, self.converter.edits, **settings)
        return made_from | {"weights_sha256": self.converter.weights_sha256}

    def __call__(self, entry: Entry) -> dict[str, Any]:
        image, record, *maps = self.outputs(entry)

        def work() -> dict[str, Any]:
            with self.converter.tiler.open(entry.file, entry.mpp) as slide:
                return write_conversion(self.converter.open(slide), image, self.lossless)[0]

        return once(entry.file, record, self.made_from(entry), [image, *maps], work) | {"output": str(image)}

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        if record["skipped"]:
            return f"{record['output']}: skipped, already converted with these weights and settings."
        return (
            f"{record['output']}: synthetic, for research use; {record['tiles_converted']} tiles converted, "
            f"{record['tiles_flagged']} flagged for changed nuclei, {record['tiles_blurred']} blurred."
        )

    def finish(self, done: object) -> None:
        """Each slide stands alone."""
