"""Tissue segmentation after CLAM: saturation, median blur, closing and area limits, but relative to the glass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gas_monai.errors import GasError
from gas_monai.geometry import Region, TileGrid
from gas_monai.slides.colours import DENSITY
from gas_monai.slides.reader import Slide
from gas_monai.slides.resample import resample

CLEAR_GLASS = 240.0
_OVERVIEW_MPP = 8.0
_OVERVIEW_MAX_PX = 2048


@dataclass(frozen=True)
class Tissue:
    """Where a slide's tissue lies, on an overview at `mpp`."""

    overview: np.ndarray
    mask: np.ndarray
    mpp: float
    glass: tuple[float, float, float]

    @property
    def area_mm2(self) -> float:
        return float(self.mask.sum()) * (self.mpp / 1000) ** 2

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
        step = mpp / self.mpp
        nearby = self._feather[region.scaled(step, step).grown(3).clipped(self._bounds).within(self._bounds)]
        return int(nearby.flat[0]) if nearby.min() == nearby.max() else self._enlarged(self._feather, region, mpp)

    def off_stained_glass(self, green: np.ndarray, region: Region, mpp: float) -> np.ndarray:
        """Weights for blending: 0 where the region's smoothed `green` is no darker than the glass nearby."""
        darker_by = cv2.subtract(self._enlarged(self._glass_green, region, mpp), green)
        return cv2.addWeighted(darker_by, 10, darker_by, 0, -100)

    @cached_property
    def has_stained_glass(self) -> bool:
        """Whether stain has bled into the glass beside the tissue, so that one white balance cannot clear it."""
        return bool(self._glass_green[self.mask].min() < self.glass[1] - 8)

    @property
    def _bounds(self) -> Region:
        return Region(0, 0, self.mask.shape[1], self.mask.shape[0])

    def _enlarged(self, values: np.ndarray, region: Region, mpp: float) -> np.ndarray:
        bounds, step = self._bounds, mpp / self.mpp
        return resample(lambda part: values[part.within(bounds)], bounds, region, (step, step), cv2.INTER_LINEAR)

    @cached_property
    def _glass_green(self) -> np.ndarray:
        """The green of the glass within about 200 µm, or of the slide's glass where there is none."""
        green, window = cv2.extractChannel(self.overview, 1), (2 * round(200 / self.mpp) + 1,) * 2
        is_glass = ~self.mask & (_texture(self.overview) <= 1) & (green > 150)
        total, count = (
            cv2.boxFilter(values, cv2.CV_32F, window) for values in (green * is_glass, is_glass.view(np.uint8))
        )
        return np.minimum((total + 0.01 * self.glass[1]) / (count + 0.01), self.glass[1]).astype(np.uint8)

    @cached_property
    def _feather(self) -> np.ndarray:
        return cv2.blur(cv2.dilate(self.mask.view(np.uint8) * 255, _disc(2)), (3, 3))


@dataclass(frozen=True)
class TissueFinder:
    saturation: int = 8
    min_area_mm2: float = 0.005
    max_hole_mm2: float = 0.1
    closing_um: float = 32.0
    margin_ink_um: float = 150.0

    def __call__(self, slide: Slide) -> Tissue:
        """Refuses a slide that is dark-field or blank. A tile image counts as tissue throughout."""
        overview, mpp = slide.thumbnail(_OVERVIEW_MAX_PX, _OVERVIEW_MPP)
        brightest = overview.max(axis=2)
        if np.percentile(brightest, 75) < 50 and (brightest > 200).mean() < 0.1:
            raise GasError(
                f"{slide.path}: has a dark background, as in fluorescence. Only brightfield H&E is supported."
            )
        texture = _texture(overview)
        glass = _glass_colour(overview, texture)
        mask = np.ones_like(texture, bool) if slide.is_tile else self._segment(overview, texture, glass, mpp)
        if not mask.any():
            raise GasError(f"{slide.path}: no tissue was found; the slide looks blank. Check the scan.")
        return Tissue(overview, mask, mpp, glass)

    def _segment(self, overview: np.ndarray, texture: np.ndarray, glass: tuple[float, ...], mpp: float) -> np.ndarray:
        balanced = cv2.multiply(overview, (*(255 / channel for channel in glass), 0))
        saturation = cv2.extractChannel(cv2.cvtColor(balanced, cv2.COLOR_RGB2HSV), 1)
        # A stain on the glass is as pale as fat, but smooth.
        stained = (cv2.medianBlur(saturation, 3) > 6 * self.saturation) | (
            (cv2.blur(saturation, (3, 3)) > self.saturation) & (texture >= 2)
        )
        ink = _grow(_ink(balanced), 1)
        px_per_mm2 = (1000 / mpp) ** 2
        mask = _close(stained & ~_grow(ink, 1), round(self.closing_um / mpp))
        mask = _large_parts(mask, self.min_area_mm2 * px_per_mm2)
        inked = _grow(ink, 2)
        for _ in range(round(self.margin_ink_um / mpp)):  # ink counts only where it touches tissue
            mask |= inked & _grow(mask, 1)
        return ~_large_parts(~mask, min(self.max_hole_mm2 * px_per_mm2, mask.sum()))


def _texture(overview: np.ndarray) -> np.ndarray:
    """Mean distance of the green channel, which both stains absorb, from its neighbours."""
    green = cv2.extractChannel(overview, 1)
    return cv2.blur(cv2.absdiff(green, cv2.medianBlur(green, 5)), (5, 5))


def _glass_colour(overview: np.ndarray, texture: np.ndarray) -> tuple[float, float, float]:
    """Median of what is smooth, bright and pale. Pure white is usually unscanned, so it counts only if alone."""
    pixels = overview[texture <= 1]
    pixels = pixels[:: max(len(pixels) // 100_000, 1)]
    darkest, brightest = pixels.min(axis=1), pixels.max(axis=1)
    glassy = (darkest > 150) & (darkest > 0.82 * brightest)
    share = (texture <= 1).mean() / max(len(pixels), 1)
    for candidates in (glassy & (darkest < 254), glassy):
        if candidates.sum() * share > 0.03:
            red, green, blue = np.median(pixels[candidates], axis=0).tolist()
            return red, green, blue
    return CLEAR_GLASS, CLEAR_GLASS, CLEAR_GLASS


def _ink(balanced: np.ndarray) -> np.ndarray:
    """Colours that no mix of haematoxylin and eosin gives, judged by optical density."""
    red, green, blue = cv2.split(cv2.LUT(balanced, DENSITY))
    green_or_blue = (red > 0.15) & ((green < 0.72 * red) | ((green < red) & (blue < 0.33 * green)))
    black = (red > 0.9) & (np.abs(green - red) < 0.08 * red) & (blue > 0.86 * red)
    scarlet = (green > 1.3) & (blue > 0.82 * green) & (red < 0.22 * green)
    return green_or_blue | black | scarlet


def _disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def _grow(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _disc(radius)).view(bool)


def _close(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, _disc(radius)).view(bool)


def _large_parts(mask: np.ndarray, min_pixels: float) -> np.ndarray:
    _, labels, parts, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return mask & (parts[:, cv2.CC_STAT_AREA] >= min_pixels)[labels]
