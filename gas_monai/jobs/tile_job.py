"""`gas tile`: the coordinates of the tiles that the filters keep, and a picture of what was kept and dropped."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.data.bags import bag_of, has_features, write_bag
from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.jobs.records import once, recipe
from gas_monai.slides.filters import Verdict
from gas_monai.slides.maps import BLACK, GREY, TISSUE_BLUE, OverviewPicture, save_picture_of
from gas_monai.slides.tiling import Tiler, Tiling
from gas_monai.tables.manifest import Entry, stem

VERDICT_COLOURS = {Verdict.KEPT: TISSUE_BLUE, Verdict.BLURRED: BLACK, Verdict.BACKGROUND: GREY}


def tiling_picture(tiling: Tiling, verdicts: Mapping[Region, Verdict]) -> np.ndarray:
    picture = OverviewPicture(tiling.tissue, tiling.grid)
    for region, verdict in verdicts.items():
        picture.fill(region, VERDICT_COLOURS[verdict], 0.08 if verdict is Verdict.KEPT else 0.4)
        picture.frame(region, VERDICT_COLOURS[verdict], 1)
    picture.outline_tissue(TISSUE_BLUE)
    counts = Counter(verdicts.values())
    keys = {f"{verdict} ({counts[verdict]})": c for verdict, c in VERDICT_COLOURS.items()}
    return picture.with_legend(
        "Tiles kept and dropped. Whatever lies outside the outline was not taken for tissue.", keys
    )


class TileJob:
    def __init__(self, tiler: Tiler, output: str | Path, edits: str = "") -> None:
        self.tiler, self.folder, self.edits = tiler, Path(output).absolute(), edits

    def outputs(self, entry: Entry) -> list[Path]:
        return [self.folder / (stem(entry.file) + end) for end in (".tiles.json", ".h5", ".tiles.png")]

    def __call__(self, entry: Entry) -> dict[str, Any]:
        record, coords, picture = self.outputs(entry)

        def work() -> dict[str, Any]:
            if has_features(coords):
                raise GasError(f"{coords}: holds features, which would be lost. Choose another output folder.")
            with self.tiler.open(entry.file, entry.mpp) as slide:
                tiling = self.tiler(slide)
                verdicts = {tile.region: tile.verdict for tile in tiling}
            write_bag(coords, bag_of(tiling.grid, [r for r in tiling.regions if verdicts[r] is Verdict.KEPT]))
            save_picture_of(entry.file, picture, tiling_picture(tiling, verdicts))
            counts = Counter(verdicts.values())
            return {"tissue_mm2": round(tiling.tissue.area_mm2, 4), "tiles": {name: counts[name] for name in Verdict}}

        return once(entry.file, record, recipe(entry, self.tiler, self.edits), [coords, picture], work)

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in record["tiles"].items())
        return f"{self.outputs(entry)[1]}: {record['tissue_mm2']:.2f} mm² of tissue; tiles: {counts}."

    def finish(self, done: object) -> None:
        """Each slide stands alone."""
