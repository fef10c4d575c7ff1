"""Slide → tissue → grid → filtered tiles: the paper's preprocessing, shared by every bundle."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gas_monai.errors import GasError
from gas_monai.geometry import TILE_PX, WORKING_MPP, ForcedMpp, Region, TileGrid, in_reading_order
from gas_monai.parallel import thread_map
from gas_monai.slides.filters import TileFilter, Verdict
from gas_monai.slides.reader import Slide, SlideReader
from gas_monai.slides.roi import Roi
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
    tissue_finder: Callable[[Slide], Tissue] = field(default_factory=TissueFinder)
    tile_filter: Callable[[np.ndarray, float, float], Verdict] = field(default_factory=TileFilter)
    reader: Callable[[Path, float | None, float | None], Slide] = field(default_factory=SlideReader)
    roi: Roi | None = None
    at_scan_scale: bool = False  # tiles are cut from the scan as it is, whatever `mpp` says, as CLAM cuts them

    def open(self, path: Path, mpp: float | None = None, tile_mpp: float | None = None) -> Slide:
        slide = self.reader(path, mpp, tile_mpp)
        slide.reader = self.reader
        return slide

    def __call__(self, source: "Slide | Tiling") -> "Tiling":
        """From another bundle's tiling, it takes over what it would find the same."""
        slide = source.slide if isinstance(source, Tiling) else source
        if slide.reader is not None and slide.reader != self.reader:
            slide = self.open(slide.path, None if slide.mpp == slide.backend.mpp else ForcedMpp(slide.mpp[0]))
        grid = slide.grid(slide.mpp[0] if self.at_scan_scale else self.mpp, self.tile_px)
        if isinstance(source, Tiling) and (source.slide, source.tiler.tissue_finder) == (slide, self.tissue_finder):
            return Tiling(self, slide, grid, source.section)
        return Tiling(self, slide, grid, self.tissue_finder(slide))


class Tiling:
    """One slide's tissue tiles. Conversion and scoring take them all; training and classifying take those kept.

    `section` is all of the slide's tissue, and `tissue` the part of it inside the region of interest.
    """

    def __init__(self, tiler: Tiler, slide: Slide, grid: TileGrid, section: Tissue) -> None:
        self.tiler, self.slide, self.grid = tiler, slide, grid
        self.section = self.tissue = tissue = section
        if tiler.roi:
            inside = self.inside_roi(Region(0, 0, *section.mask.shape[::-1]), section.mpp)
            self.tissue = tissue = replace(section, mask=section.mask & inside)
            if not tissue.mask.any():
                raise GasError(
                    f"{slide.path}: has no tissue inside the region of interest. Check that it was drawn on this "
                    f"slide, which is {slide.width} × {slide.height} px."
                )
        self._coverage = tissue.coverage(grid)
        self.regions = [
            grid.tile(row, column).clipped(grid.bounds) for row, column in np.argwhere(self._coverage).tolist()
        ]

    def inside_roi(self, region: Region, mpp: float) -> np.ndarray:
        """Which pixels of a region, given at `mpp`, lie in the region of interest."""
        assert self.tiler.roi
        step = mpp / self.slide.mpp[0], mpp / self.slide.mpp[1]
        return self.tiler.roi.mask(region, step, self.grid.qupath_origin)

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
