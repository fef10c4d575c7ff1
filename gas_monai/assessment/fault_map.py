"""The patches of a slide's tiles laid side by side, and the outlines of what is poor."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from gas_monai.geometry import Region, TileGrid
from gas_monai.slides.tissue import Tissue

_LEAST_CELLS = 16  # to a tile's side, so that the edge of the tissue is followed even where a tile has one score
_SPECK_MM2 = 0.0015  # about three patches
Polygon = list[np.ndarray]


class CellGrid:
    """Square cells, a whole number to a tile, and how much of each is tissue."""

    def __init__(self, grid: TileGrid, tissue: Tissue, patches: int) -> None:
        self.grid, self.side = grid, patches if patches > 1 else _LEAST_CELLS
        self._px = grid.tile_px / self.side
        self.cell_mm2 = (self._px * grid.mpp / 1000) ** 2
        rows, columns = (np.arange(count * self.side + 1) * self._px for count in grid.shape)
        # The integral of the mask at each cell's corners, between the mask's own pixels too.
        sums = cv2.integral(tissue.mask.view(np.uint8)).astype(float)
        for axis, (edges, end) in enumerate(((rows, grid.bounds.height), (columns, grid.bounds.width))):
            last = sums.shape[axis] - 1
            places = np.minimum(edges * grid.mpp / tissue.mpp, last) if tissue.mask.size > 1 else edges / end
            places = np.where(edges >= end, last, places)
            below = np.minimum(places.astype(int), last - 1)
            low, high = sums.take(below, axis), sums.take(below + 1, axis)
            sums = low + (high - low) * np.expand_dims(places - below, 1 - axis)
        shares = np.diff(np.diff(sums, axis=0), axis=1) * (tissue.mpp / 1000) ** 2 / self.cell_mm2
        self.tissue = np.clip(shares, 0, 1).astype(np.float32)

    def cells(self, region: Region) -> tuple[slice, slice]:
        row, column = self.grid.index(region)
        return slice(row * self.side, (row + 1) * self.side), slice(column * self.side, (column + 1) * self.side)

    def polygons(self, regions: Sequence[Region], maps: np.ndarray) -> list[Polygon]:
        """Around the tissue where `maps`, bytes for each region, are over a half. Points are in the grid's pixels."""
        from contourpy import contour_generator

        if maps.max(initial=0) < 128:
            return []
        chance = np.zeros(self.tissue.shape, np.float32)
        for region, values in zip(regions, maps, strict=True):
            chance[self.cells(region)] = values / 255
        # The level lies between any two values that occur, or rings would meet at a point.
        field, level = np.pad(np.minimum(chance, self.tissue.round(3)), 1), 0.5004
        contours: Any = contour_generator(z=field, fill_type="OuterOffset").filled(level, 2)
        ends = (self.grid.bounds.width, self.grid.bounds.height)
        found = [
            [np.clip((ring[:-1] - 0.5) * self._px, 0, ends) for ring in np.split(outline, starts[1:-1])]
            for outline, starts in zip(*contours, strict=True)
        ]
        return [
            [ring for ring in rings if self.area_mm2([ring]) >= _SPECK_MM2]
            for rings in found
            if self.area_mm2(rings[:1]) >= _SPECK_MM2
        ]

    def area_mm2(self, polygon: Polygon) -> float:
        outside, *holes = (cv2.contourArea(ring.astype(np.float32)) for ring in polygon)
        return float(outside - sum(holes)) * (self.grid.mpp / 1000) ** 2
