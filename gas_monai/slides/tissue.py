"""Tissue segmentation after CLAM: saturation, median blur, closing and area limits, but relative to the glass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gas_monai.errors import GasError
from gas_monai.geometry import Region, TileGrid
from gas_monai.slides.glass import CLEAR_GLASS, extremes, glass_colour, is_dark_field, texture_of, unscanned_black
from gas_monai.slides.masks import close, connected_to, disc, erode, grow, large_parts
from gas_monai.slides.reader import Slide
from gas_monai.slides.resample import resample
from gas_monai.slides.stains import Magnifier, ink, other_stain

_OVERVIEW_MPP = 8.0
_OVERVIEW_MAX_PX = 2048
_LARGEST_FAT_CELL_MM2 = 0.04
_TORN_PX = 12


@dataclass(frozen=True)
class Tissue:
    """Where a slide's tissue lies, on an overview at `mpp`. The mask errs outwards; `filled` says by how much."""

    overview: np.ndarray
    mask: np.ndarray
    mpp: float
    glass: tuple[float, float, float]
    filled: np.ndarray | None = None  # the share of each pixel of the mask that is tissue, where it is not all
    unscanned: np.ndarray | None = None  # black fill or an eyepiece's surround, where there is any

    @property
    def area_mm2(self) -> float:
        pixels = self.mask.sum() if self.filled is None else self.filled[self.mask].sum(dtype=float)
        return float(pixels) * (self.mpp / 1000) ** 2

    @property
    def white_balance(self) -> np.ndarray:
        """Gain for each channel that turns tinted or grey glass into clear glass."""
        return np.maximum(CLEAR_GLASS / np.array(self.glass, np.float32), 1)

    def coverage(self, grid: TileGrid) -> np.ndarray:
        """Share of each tile (rows, columns) that is tissue; overhang counts for nothing."""
        side = grid.tile_px * grid.mpp / self.mpp
        rows, columns = (
            np.minimum(np.round(np.arange(count + 1) * side).astype(int), limit)
            for count, limit in zip(grid.shape, self.mask.shape, strict=True)
        )
        sums = cv2.integral(self.mask.view(np.uint8))[np.ix_(rows, columns)]
        return np.diff(np.diff(sums, axis=0), axis=1) / np.maximum(np.outer(np.diff(rows), np.diff(columns)), 1)

    def feathered(self, region: Region, mpp: float) -> np.ndarray | int:
        """Weights for blending: 255 on tissue, fading to 0 just outside it. One number if it holds everywhere."""
        nearby = self._nearby(self._feather, region, mpp)
        return int(nearby.flat[0]) if nearby.min() == nearby.max() else self._enlarged(self._feather, region, mpp)

    def off_stained_glass(self, green: np.ndarray, region: Region, mpp: float) -> np.ndarray:
        """Weights for blending: 0 where the region's smoothed `green` is no darker than the glass nearby."""
        darker_by = cv2.subtract(self._enlarged(self._glass_green, region, mpp), green)
        return cv2.addWeighted(darker_by, 10, darker_by, 0, -100)

    def off_black(self, pixels: np.ndarray, region: Region, mpp: float) -> np.ndarray | int:
        """Weights for blending: 0 on those of the region's `pixels` that are unscanned black, or its grey fringe."""
        if self.unscanned is None or not self._nearby(self.unscanned, region, mpp).any():
            return 255
        darkest, brightest = extremes(pixels)
        is_black = (brightest - darkest < 16) & (self._enlarged(self.unscanned.view(np.uint8), region, mpp) > 0)
        return ~is_black * np.uint8(255)

    @cached_property
    def has_stained_glass(self) -> bool:
        """Whether the glass beside the tissue is stained or shaded, so that one white balance cannot clear it."""
        return bool(self._glass_green[self.mask].min() < self.glass[1] - 8)

    @property
    def _bounds(self) -> Region:
        return Region(0, 0, self.mask.shape[1], self.mask.shape[0])

    def _nearby(self, values: np.ndarray, region: Region, mpp: float) -> np.ndarray:
        step = mpp / self.mpp
        return values[region.scaled(step, step).grown(3).clipped(self._bounds).within(self._bounds)]

    def _enlarged(self, values: np.ndarray, region: Region, mpp: float) -> np.ndarray:
        bounds, step = self._bounds, mpp / self.mpp
        return resample(lambda part: values[part.within(bounds)], bounds, region, (step, step), cv2.INTER_LINEAR)

    @cached_property
    def _glass_green(self) -> np.ndarray:
        """The green of the nearest glass within about 200 µm, or of the slide's glass where there is none."""
        green = cv2.extractChannel(self.overview, 1)
        is_glass = (texture_of(self.overview) <= 1) & (green > 0.6 * self.glass[1])
        if self.filled is None:  # a tile image, whose mask does not tell
            darkest, brightest = extremes(cv2.multiply(self.overview, (*(240 / level for level in self.glass), 0)))
            is_glass &= erode(brightest - darkest < 8, 2)
        else:
            is_glass &= ~self.mask
        nearest: np.ndarray | float = self.glass[1]
        for radius in (round(200 / self.mpp), 4, 1):
            nearest = _mean_nearby(green, is_glass, radius, nearest)
        return np.minimum(nearest, self.glass[1]).astype(np.uint8)

    @cached_property
    def _feather(self) -> np.ndarray:
        return cv2.blur(cv2.dilate(self.mask.view(np.uint8) * 255, disc(2)), (3, 3))


@dataclass(frozen=True)
class TissueFinder:
    saturation: int = 8
    min_area_mm2: float = 0.005
    max_hole_mm2: float = 0.1
    closing_um: float = 32.0
    margin_ink_um: float = 150.0
    least_eosin: float = 0.05

    def __call__(self, slide: Slide) -> Tissue:
        """Refuses a slide that is dark-field, blank or not H&E. A tile image counts as tissue throughout."""
        overview, mpp = slide.thumbnail(_OVERVIEW_MAX_PX, _OVERVIEW_MPP)
        black = unscanned_black(overview, self.min_area_mm2 * (1000 / mpp) ** 2)
        texture = texture_of(overview)
        found = glass_colour(overview, texture <= 1, ~black)
        if is_dark_field(overview, ~black, found):
            raise _dark_field_error(slide)
        glass = found or (CLEAR_GLASS,) * 3
        magnifier = Magnifier(slide, mpp, tuple(255 / channel for channel in glass))
        balanced = cv2.multiply(overview, (*magnifier.gain, 0))
        balanced[black] = 255
        if glass[1] < 200:
            texture = texture_of(balanced)
        stained = self._stained(balanced, texture)
        if stain := other_stain(balanced, stained, magnifier, self.least_eosin):
            raise GasError(f"{slide.path}: is not H&E: it has no eosin, and is stained {stain}. Only H&E is supported.")
        mask, filled = ~black, None
        if not slide.is_tile:
            fat = _fat(balanced, stained, mpp, self.saturation / 8)
            mask &= self._segment(stained | fat, ink(balanced, texture, magnifier), mpp)
            filled = np.maximum(_filled(balanced, mask), fat)
        if not mask.any():
            blank = GasError(f"{slide.path}: no tissue was found; the slide looks blank. Check the scan.")
            raise _dark_field_error(slide) if black.mean() > 0.75 else blank
        return Tissue(overview, mask, mpp, glass, filled, black if black.any() else None)

    def _stained(self, balanced: np.ndarray, texture: np.ndarray) -> np.ndarray:
        saturation = cv2.extractChannel(cv2.cvtColor(balanced, cv2.COLOR_RGB2HSV), 1)
        # A stain on the glass is as pale as fat, but smooth.
        return (cv2.medianBlur(saturation, 3) > 6 * self.saturation) | (
            (cv2.blur(saturation, (3, 3)) > self.saturation) & (texture >= 2)
        )

    def _segment(self, stained: np.ndarray, inked: np.ndarray, mpp: float) -> np.ndarray:
        px_per_mm2 = (1000 / mpp) ** 2
        mask = stained & ~grow(grow(inked, 1), 1)
        mask = large_parts(close(mask, round(self.closing_um / mpp)), self.min_area_mm2 * px_per_mm2)
        inked = grow(grow(inked, 1), 2)
        for _ in range(round(self.margin_ink_um / mpp)):  # ink counts only where it touches tissue
            mask |= inked & grow(mask, 1)
        return ~large_parts(~mask, min(self.max_hole_mm2 * px_per_mm2, mask.sum()))


def _dark_field_error(slide: Slide) -> GasError:
    return GasError(f"{slide.path}: has a dark background, as in fluorescence. Only brightfield H&E is supported.")


def _fat(balanced: np.ndarray, stained: np.ndarray, mpp: float, strictness: float) -> np.ndarray:
    """Fat whose walls are too thin to colour a pixel: a mesh of faint pink lines. A scratch encloses nothing."""
    red, green = (cv2.morphologyEx(cv2.extractChannel(balanced, at), cv2.MORPH_BLACKHAT, disc(2)) for at in (0, 1))
    dense = grow(erode(stained, 2), 2)
    walls = (green >= strictness * np.clip(28 / mpp, 2, 4)) & ~dense
    mesh, radius = grow(walls, 1), max(round(24 / mpp), 1)
    cells = erode(~large_parts(~(mesh | dense), _LARGEST_FAT_CELL_MM2 * (1000 / mpp) ** 2), 1)
    cells = large_parts(erode(cells & ~grow(stained, 1), radius), 0.004 * (1000 / mpp) ** 2)
    if not cells.any():
        return cells
    # The outermost cells are often torn open.
    solid = close(np.pad(connected_to(mesh | cells, cells) & (walls | cells), _TORN_PX), min(round(96 / mpp), _TORN_PX))
    solid = grow(erode(solid[_TORN_PX:-_TORN_PX, _TORN_PX:-_TORN_PX], radius), radius)
    count, labels = cv2.connectedComponents(solid.view(np.uint8))
    in_red, in_green = (np.bincount(labels[walls], darkening[walls], count) for darkening in (red, green))
    return solid & (in_green > 1.25 * in_red)[labels]


def _filled(balanced: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A pixel at the edge is as much darker than glass, beside those further in, as it holds tissue."""
    darkness, core = (255 - cv2.extractChannel(balanced, 1)) * mask, erode(mask, 3)
    full = _mean_nearby(darkness, core, 5, cv2.dilate(cv2.blur(darkness, (2, 2)), disc(3)))
    return np.where(core, np.float32(1), np.minimum(darkness / np.maximum(full, 1), 1))


def _mean_nearby(values: np.ndarray, known: np.ndarray, radius: int, otherwise: np.ndarray | float) -> np.ndarray:
    total, count = (
        cv2.boxFilter(part, cv2.CV_32F, (2 * radius + 1,) * 2, normalize=False)
        for part in (values * known, known.view(np.uint8))
    )
    weight = np.float32(0.01 * (2 * radius + 1) ** 2)
    return (total + weight * otherwise) / (count + weight)
