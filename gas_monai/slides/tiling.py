"""Slide → tissue → grid → filtered tiles: the paper's preprocessing, shared by every bundle."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gas_monai.geometry import TILE_PX, WORKING_MPP, Region, TileGrid, in_reading_order
from gas_monai.parallel import thread_map
from gas_monai.slides.filters import TileFilter, Verdict
from gas_monai.slides.reader import Slide
from gas_monai.slides.tissue import Tissue, TissueFinder


@dataclass(frozen=True)
class Tile:
    region: Region  # in the grid's pixels, cut off at the slide's edge
    pixels: np.ndarray
    verdict: Verdict
    converted: np.ndarray | None = None


@dataclass(frozen=True)
class Tiler:
    """The settings of preprocessing."""

    mpp: float = WORKING_MPP
    tile_px: int = TILE_PX
    min_coverage: float = 0.1
    tissue_finder: TissueFinder = field(default_factory=TissueFinder)
    tile_filter: TileFilter = field(default_factory=TileFilter)

    def __call__(self, slide: Slide) -> "Tiling":
        grid = slide.grid(self.mpp, self.tile_px)
        return Tiling(self, slide, grid, self.tissue_finder(slide))


class Tiling:
    """One slide's tissue tiles. Conversion and scoring take them all; training and classifying take those kept."""

    def __init__(self, tiler: Tiler, slide: Slide, grid: TileGrid, tissue: Tissue) -> None:
        self.tiler, self.slide, self.grid, self.tissue = tiler, slide, grid, tissue
        self._coverage = tissue.coverage(grid)
        self.regions = [grid.tile(row, column).clipped(grid.bounds) for row, column in np.argwhere(self._coverage)]

    def tissue_share(self, region: Region) -> float:
        """How much of a full tile this one's tissue would fill; of the image, if that is smaller than a tile."""
        full = self.grid.tile(0, 0).clipped(self.grid.bounds)
        return float(self._coverage[self.grid.index(region)] * region.area / full.area)

    def judge(self, region: Region, pixels: np.ndarray) -> Verdict:
        if self.tissue_share(region) < self.tiler.min_coverage:
            return Verdict.BACKGROUND
        return self.tiler.tile_filter(pixels, max(self.slide.mpp), self.grid.mpp)

    def read(self, region: Region) -> Tile:
        pixels = self.slide.read(region, self.grid.mpp)
        return Tile(region, pixels, self.judge(region, pixels))

    def cut(self, block: Region, pixels: np.ndarray, converted: np.ndarray) -> list[Tile]:
        """The tissue tiles of a block that has been read and converted whole."""
        places = [(r, r.within(block)) for r in block.split(self.grid.tile_px) if self.tissue_share(r) > 0]
        return [Tile(region, pixels[at], self.judge(region, pixels[at]), converted[at]) for region, at in places]

    def __iter__(self) -> Iterator[Tile]:
        """Every tissue tile, read ahead in threads."""
        return thread_map(self.read, in_reading_order(self.regions))
