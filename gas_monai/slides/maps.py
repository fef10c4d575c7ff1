"""Outlines, and values for tiles, drawn over the overview or written as GeoJSON for QuPath."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gas_monai.files import write_json
from gas_monai.geometry import Region, TileGrid
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.reader import Slide
from gas_monai.slides.resample import resample
from gas_monai.slides.tissue import Tissue
from gas_monai.slides.writer import save_png

Colour = tuple[int, int, int]
RED: Colour = (213, 45, 30)  # the synthetic mark; never drawn on tissue
# What is drawn on tissue has colours that H&E lacks, and each means one thing on every map.
CYAN: Colour = (0, 200, 255)  # ice crystals
YELLOW: Colour = (255, 225, 0)  # folds
ORANGE: Colour = (255, 140, 0)  # staining
BLACK: Colour = (0, 0, 0)  # blur
GREEN: Colour = (0, 200, 80)  # look here: attention, change or Grad-CAM, the more the stronger
TISSUE_BLUE: Colour = (0, 114, 178)  # what was taken for tissue, and kept
GREY: Colour = (140, 140, 140)  # nothing of note
_PICTURE_PX = (768, 1600)
_SECTION_PX = 1200
_LEGEND_PX = 56
_FLAG_GREEN: Colour = (0, 110, 45)
_HEAT_OPACITY = 0.7


@dataclass(frozen=True)
class Annotation:
    region: Region  # in the grid's pixels
    classification: str
    colour: Colour
    measurements: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Outline:
    rings: Sequence[np.ndarray]  # (x, y) points in the grid's pixels, not closed: the outside, and then any holes
    classification: str
    colour: Colour
    measurements: Mapping[str, float] = field(default_factory=dict)


def heated(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Green over the pixels, from none where `heat` is 0 to most where it is 1."""
    opacity = _HEAT_OPACITY * np.clip(heat, 0, 1)[..., None] ** 2
    return (pixels * (1 - opacity) + np.array(GREEN) * opacity + 0.5).astype(np.uint8)


def draw_outlines(pixels: np.ndarray, rings: Sequence[np.ndarray], colour: Colour, is_hatched: bool = True) -> None:
    """Lines along rings of (x, y) points, with sparse hatching inside. A tint would change the tissue's own colours."""
    if points := [np.round((ring - 0.5) * 16).astype(np.int32) for ring in rings]:
        if is_hatched:
            inside = cv2.fillPoly(np.zeros(pixels.shape[:2], np.uint8), points, 1, shift=4)
            rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
            pixels[(inside > 0) & ((rows + columns) % 12 == 0)] = colour
        if colour == BLACK:  # which a fold would hide
            cv2.polylines(pixels, points, True, (255, 255, 255), 4, cv2.LINE_AA, 4)
        cv2.polylines(pixels, points, True, colour, 2, cv2.LINE_AA, 4)


def with_scale_bar(pixels: np.ndarray, mpp: float) -> np.ndarray:
    """A copy with a bar of a round length in its bottom left corner."""
    marked, (height, width) = pixels.copy(), pixels.shape[:2]
    micrometres = max(s * 10**p for p in range(6) for s in (1, 2, 5) if s * 10**p <= max(width * mpp / 4, 1))
    label = f"{micrometres / 1000:g} mm" if micrometres >= 1000 else f"{micrometres} um"
    length, size = round(micrometres / mpp), max(width / 1000, 0.5)
    (label_width, label_height), _ = cv2.getTextSize(label, cv2.FONT_HERSHEY_SIMPLEX, size, 1)
    marked[max(height - label_height - 26, 0) :, : max(length, label_width) + 16] = 255
    marked[max(height - 12, 0) : height - 6, 8 : 8 + length] = 0
    cv2.putText(marked, label, (8, height - 18), cv2.FONT_HERSHEY_SIMPLEX, size, BLACK, 1, cv2.LINE_AA)
    return marked


def section_box(tissue: Tissue, mpp: float) -> Region:
    """The tissue and a margin, in pixels at `mpp`. It may reach beyond the slide."""
    box = Region(*cv2.boundingRect(tissue.mask.view(np.uint8))).scaled(tissue.mpp / mpp, tissue.mpp / mpp)
    return box.grown(max(box.width, box.height) // 30)


class OverviewPicture:
    """The slide's overview, to be painted. Given the open `slide`, it shows the tissue alone, and sharply."""

    def __init__(self, tissue: Tissue, grid: TileGrid, slide: Slide | None = None) -> None:
        self._tissue, self._grid = tissue, grid
        if slide is None:
            longest = max(tissue.mask.shape)
            zoom = float(np.clip(longest, *_PICTURE_PX)) / longest
            size = [max(round(side * zoom), 1) for side in tissue.mask.shape[::-1]]
            self.pixels = cv2.resize(
                tissue.overview, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
            )
            self.mpp, self._box = tissue.mpp / zoom, Region(0, 0, *size)
        else:
            whole = section_box(tissue, tissue.mpp)
            self.mpp = max(max(whole.width, whole.height) * tissue.mpp / _SECTION_PX, grid.mpp)
            self._box = section_box(tissue, self.mpp).clipped(slide.bounds(self.mpp))
            self.pixels = _section(tissue, slide, self._box, self.mpp)

    def copy(self) -> "OverviewPicture":
        other = copy.copy(self)
        other.pixels = self.pixels.copy()
        return other

    def _place(self, region: Region) -> Region:
        return region.scaled(*[self._grid.mpp / self.mpp] * 2).clipped(self._box)

    def fill(self, region: Region, colour: Colour, opacity: float) -> None:
        patch = self.pixels[self._place(region).within(self._box)]
        patch[:] = patch * (1 - opacity) + np.asarray(colour) * opacity

    def heat(self, region: Region, value: float) -> None:
        patch = self.pixels[self._place(region).within(self._box)]
        patch[:] = heated(patch, np.array([[value]]))

    def frame(self, region: Region, colour: Colour, thickness: int = 2) -> None:
        rows, columns = self._place(region).within(self._box)
        cv2.rectangle(self.pixels, (columns.start, rows.start), (columns.stop - 1, rows.stop - 1), colour, thickness)

    def outline(self, rings: Iterable[np.ndarray], colour: Colour) -> None:
        """`rings` are (x, y) points in the grid's pixels."""
        scale, corner = self._grid.mpp / self.mpp, (self._box.x, self._box.y)
        draw_outlines(self.pixels, [ring * scale - corner for ring in rings], colour)

    def outline_tissue(self, colour: Colour) -> None:
        contours, _ = cv2.findContours(self._tissue.mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        scale, corner = self._tissue.mpp / self.mpp, (self._box.x, self._box.y)
        cv2.polylines(self.pixels, [((c + 0.5) * scale - corner).astype(np.int32) for c in contours], True, colour, 2)

    def with_legend(
        self, title: str, keys: Mapping[str, Colour], ramp: tuple[str, str] | None = None, has_scale: bool = True
    ) -> np.ndarray:
        """The picture above a title, an optional heat ramp with its two end labels, and colour keys."""
        height, width = self.pixels.shape[:2]
        canvas = np.full((height + _LEGEND_PX + 24 * len(keys), max(width, _PICTURE_PX[0]), 3), 255, np.uint8)
        canvas[:height, :width] = with_scale_bar(self.pixels, self.mpp) if has_scale else self.pixels
        draw_text(canvas, title, 8, height + 20)
        x, top = 8, height + 32
        if ramp:
            x = draw_text(canvas, ramp[0], x, top + 13)
            canvas[top : top + 16, x : x + 160] = heated(np.full((160, 3), 245), np.linspace(0, 1, 160))
            x = draw_text(canvas, ramp[1], x + 168, top + 13) + 16
        for name, colour in keys.items():
            if x + 22 + cv2.getTextSize(name, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)[0][0] > canvas.shape[1]:
                x, top = 8, top + 24
            canvas[top : top + 16, x : x + 16] = colour
            x = draw_text(canvas, name, x + 22, top + 13) + 10
        return canvas[: top + 24]


def _section(tissue: Tissue, slide: Slide, box: Region, mpp: float) -> np.ndarray:
    """From the overview if that has enough detail, since a slide without a pyramid would be decoded again."""
    if mpp < 0.6 * tissue.mpp:
        return slide.read(box, mpp).copy()
    bounds, step = Region(0, 0, *tissue.mask.shape[::-1]), mpp / tissue.mpp
    return resample(lambda part: tissue.overview[part.within(bounds)], bounds, box, (step, step)).copy()


def draw_text(canvas: np.ndarray, text: str, x: int, baseline: int, colour: Colour = (30, 30, 30)) -> int:
    """Returns the x at which more can follow."""
    cv2.putText(canvas, text, (x, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    return int(x + cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)[0][0] + 8)


def mark_synthetic(picture: np.ndarray) -> np.ndarray:
    """A copy with a visible label, for pictures that people pass around."""
    marked = picture.copy()
    marked[:22, :232] = RED
    draw_text(marked, "SYNTHETIC - research use only", 6, 16, (255, 255, 255))
    return marked


def save_picture_of(source: Path, path: Path, picture: np.ndarray) -> None:
    """Where `source` is a generated image, so is a picture of it, and says so above."""
    if synthetic := is_synthetic(source):
        picture = np.vstack([mark_synthetic(np.full_like(picture[:24], 255)), picture])
    save_png(path, picture, synthetic)


def captioned(pixels: np.ndarray, text: str, side: int) -> np.ndarray:
    """A tile under a line of text, with a white margin, ready to be stacked with others."""
    canvas = np.full((side + 30, side + 6, 3), 255, np.uint8)
    canvas[26 : 26 + pixels.shape[0], 3 : 3 + pixels.shape[1]] = pixels
    draw_text(canvas, text, 3, 19)
    return canvas


def heat_map(
    tissue: Tissue,
    grid: TileGrid,
    values: Mapping[Region, float],
    title: str,
    limits: tuple[float, float] = (0.0, 1.0),
    flagged: Iterable[Region] = (),
) -> np.ndarray:
    """`values` over the overview, with a legend; `flagged` tiles are framed. A blank overview has no scale."""
    picture = OverviewPicture(tissue, grid)
    for region, value in values.items():
        picture.heat(region, (value - limits[0]) / max(limits[1] - limits[0], 1e-12))
    keys = {}
    for region in flagged:
        picture.frame(region, _FLAG_GREEN, 3)
        keys["flagged"] = _FLAG_GREEN
    return picture.with_legend(title, keys, (f"{limits[0]:.3g}", f"{limits[1]:.3g}"), bool(tissue.mask.any()))


def write_geojson(path: Path, grid: TileGrid, annotations: Iterable[Annotation | Outline]) -> None:
    write_json(path, feature_collection(grid, annotations), indent=None)


def feature_collection(grid: TileGrid, annotations: Iterable[Annotation | Outline]) -> dict[str, Any]:
    """Polygons in the source slide's full-resolution pixels, which is how QuPath imports them."""
    return {"type": "FeatureCollection", "features": [_feature(grid, item) for item in annotations]}


def _feature(grid: TileGrid, item: Annotation | Outline) -> dict[str, Any]:
    rings = item.rings if isinstance(item, Outline) else [np.array(item.region.clipped(grid.bounds).corners)]
    closed = [grid.to_qupath([*ring.tolist(), ring[0].tolist()]) for ring in rings]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": closed},
        "properties": {
            "objectType": "annotation" if isinstance(item, Outline) else "tile",
            "classification": {"name": item.classification, "color": list(item.colour)},
            "measurements": {name: round(float(v), 4) for name, v in item.measurements.items() if not np.isnan(v)},
        },
    }
