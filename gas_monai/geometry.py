"""Rectangles and tile grids. Everything is (x, y) and (width, height), in pixels at a scale that the holder states."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

WORKING_MPP = 0.5
TILE_PX = 512
_BAND_PX = 4096


class ForcedMpp(float):
    """A scale that overrules the one a file states. It goes wherever an `mpp` goes; a plain one only fills a gap."""


def given_scale(mpp: float | None, force_mpp: float | None) -> float | None:
    return mpp if force_mpp is None else ForcedMpp(force_mpp)


def own_or_given(own: float | None, given: float | None) -> float | None:
    """A manifest's scale for one slide beats that for all of them, unless only the latter is forced."""
    is_overruled = isinstance(given, ForcedMpp) and not isinstance(own, ForcedMpp)
    return given if is_overruled or own is None else own


@dataclass(frozen=True)
class Region:
    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def corners(self) -> list[list[int]]:
        """Clockwise from the top left."""
        return [[self.x, self.y], [self.right, self.y], [self.right, self.bottom], [self.x, self.bottom]]

    def scaled(self, across: float, down: float) -> Region:
        """Edges are rounded, not sizes, so that neighbours stay neighbours."""
        x, y = round(self.x * across), round(self.y * down)
        return Region(x, y, round(self.right * across) - x, round(self.bottom * down) - y)

    def grown(self, margin: int) -> Region:
        return Region(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)

    def aligned(self, step: int) -> Region:
        """The smallest region around this one whose edges are multiples of `step`."""
        x, y = self.x // step * step, self.y // step * step
        return Region(x, y, -((x - self.right) // step) * step, -((y - self.bottom) // step) * step)

    def clipped(self, bounds: Region) -> Region:
        """The part inside `bounds`; its area is 0 when there is none."""
        x, y = max(self.x, bounds.x), max(self.y, bounds.y)
        return Region(x, y, max(min(self.right, bounds.right) - x, 0), max(min(self.bottom, bounds.bottom) - y, 0))

    def within(self, outer: Region) -> tuple[slice, slice]:
        """Index of this region in an array of `outer`'s pixels."""
        return slice(self.y - outer.y, self.bottom - outer.y), slice(self.x - outer.x, self.right - outer.x)

    def split(self, side: int) -> Iterator[Region]:
        """Pieces of at most `side` pixels a side, row by row."""
        for y in range(self.y, self.bottom, side):
            for x in range(self.x, self.right, side):
                yield Region(x, y, min(side, self.right - x), min(side, self.bottom - y))


def bounding(regions: Sequence[Region]) -> Region:
    """The smallest region around them all."""
    x, y = min(region.x for region in regions), min(region.y for region in regions)
    return Region(x, y, max(region.right for region in regions) - x, max(region.bottom for region in regions) - y)


def in_reading_order(regions: Iterable[Region]) -> list[Region]:
    """Down the columns of one band after another, so that what neighbours share is still in the reader's cache."""
    return sorted(regions, key=lambda region: (region.y // _BAND_PX, region.x, region.y))


@dataclass(frozen=True)
class TileGrid:
    """Non-overlapping square tiles over a slide as seen at `mpp`. It holds no pixels."""

    bounds: Region
    mpp: float
    level0_mpp: tuple[float, float]
    tile_px: int = TILE_PX
    qupath_origin: tuple[int, int] = (0, 0)  # the full-resolution pixel that QuPath calls (0, 0)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns, counting the tiles that hang over the edge."""
        return -(-self.bounds.height // self.tile_px), -(-self.bounds.width // self.tile_px)

    def tile(self, row: int, column: int) -> Region:
        return Region(int(column) * self.tile_px, int(row) * self.tile_px, self.tile_px, self.tile_px)

    def index(self, tile: Region) -> tuple[int, int]:
        return tile.y // self.tile_px, tile.x // self.tile_px

    def level0(self, region: Region) -> Region:
        """The same area in the source's full-resolution pixels, which tables and bags use."""
        return region.scaled(self.mpp / self.level0_mpp[0], self.mpp / self.level0_mpp[1])

    def from_level0(self, region: Region) -> Region:
        return region.scaled(self.level0_mpp[0] / self.mpp, self.level0_mpp[1] / self.mpp)

    def to_qupath(self, points: Iterable[Sequence[float]]) -> list[list[int]]:
        """(x, y) points of this grid in QuPath's pixels: at full resolution, from the corner of the scanned area."""
        (left, top), (across, down) = self.qupath_origin, (self.mpp / mpp for mpp in self.level0_mpp)
        return [[round(x * across) - left, round(y * down) - top] for x, y in points]
