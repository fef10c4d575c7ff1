"""Values for tiles, drawn over the overview or written as GeoJSON for QuPath."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gas_monai.files import write_json
from gas_monai.geometry import Region, TileGrid
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.tissue import Tissue
from gas_monai.slides.writer import save_png

Colour = tuple[int, int, int]
RED: Colour = (213, 45, 30)
GREEN: Colour = (0, 158, 115)
BLUE: Colour = (0, 114, 178)
ORANGE: Colour = (230, 159, 0)
_PICTURE_PX = (768, 1600)
_LEGEND_PX = 56


@dataclass(frozen=True)
class Annotation:
    region: Region  # in the grid's pixels
    classification: str
    colour: Colour
    measurements: Mapping[str, float] = field(default_factory=dict)


def heat_colours(values: np.ndarray) -> np.ndarray:
    """RGB for values from 0 to 1, dark to bright, in the viridis scale, which colour-blind readers can follow."""
    levels = np.round(np.clip(values, 0, 1) * 255).astype(np.uint8)
    return cv2.applyColorMap(levels.reshape(-1, 1), cv2.COLORMAP_VIRIDIS)[..., ::-1].reshape(*levels.shape, 3)


class OverviewPicture:
    """The slide's overview, to be painted by tile."""

    def __init__(self, tissue: Tissue, grid: TileGrid) -> None:
        longest = max(tissue.mask.shape)
        zoom = float(np.clip(longest, *_PICTURE_PX)) / longest
        self._scale = zoom * grid.mpp / tissue.mpp
        size = [max(round(side * zoom), 1) for side in tissue.mask.shape[::-1]]
        self.pixels = cv2.resize(tissue.overview, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
        self._mask = cv2.resize(tissue.mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)

    def _corners(self, region: Region) -> list[int]:
        box = region.scaled(self._scale, self._scale)
        return [box.x, box.y, box.right, box.bottom]

    def fill(self, region: Region, colour: Sequence[int] | np.ndarray, opacity: float = 0.6) -> None:
        left, top, right, bottom = self._corners(region)
        patch = self.pixels[top:bottom, left:right]
        patch[:] = patch * (1 - opacity) + np.asarray(colour) * opacity

    def frame(self, region: Region, colour: Colour, thickness: int = 2) -> None:
        left, top, right, bottom = self._corners(region)
        cv2.rectangle(self.pixels, (left, top), (right - 1, bottom - 1), colour, thickness)

    def outline_tissue(self, colour: Colour) -> None:
        contours, _ = cv2.findContours(self._mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(self.pixels, contours, -1, colour, 2)

    def with_legend(self, title: str, keys: Mapping[str, Colour], ramp: tuple[str, str] | None = None) -> np.ndarray:
        """The picture above a title, an optional colour ramp with its two end labels, and colour keys."""
        height, width = self.pixels.shape[:2]
        canvas = np.full((height + _LEGEND_PX, max(width, _PICTURE_PX[0]), 3), 255, np.uint8)
        canvas[:height, :width] = self.pixels
        draw_text(canvas, title, 8, height + 20)
        x, top = 8, height + 32
        if ramp:
            x = draw_text(canvas, ramp[0], x, top + 13)
            canvas[top : top + 16, x : x + 160] = heat_colours(np.linspace(0, 1, 160))
            x = draw_text(canvas, ramp[1], x + 168, top + 13) + 16
        for name, colour in keys.items():
            canvas[top : top + 16, x : x + 16] = colour
            x = draw_text(canvas, name, x + 22, top + 13) + 10
        return canvas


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
    """`values` over the overview, with a legend; `flagged` tiles are framed in red."""
    picture = OverviewPicture(tissue, grid)
    scaled = (np.array([*values.values(), 0.0]) - limits[0]) / max(limits[1] - limits[0], 1e-12)
    for region, colour in zip(values, heat_colours(scaled), strict=False):
        picture.fill(region, colour)
    keys = {}
    for region in flagged:
        picture.frame(region, RED)
        keys["flagged"] = RED
    return picture.with_legend(title, keys, ramp=(f"{limits[0]:.3g}", f"{limits[1]:.3g}"))


def write_geojson(path: Path, grid: TileGrid, annotations: Iterable[Annotation]) -> None:
    write_json(path, feature_collection(grid, annotations), indent=None)


def feature_collection(grid: TileGrid, annotations: Iterable[Annotation]) -> dict[str, Any]:
    """Rectangles in the source slide's full-resolution pixels, which is how QuPath imports them."""
    features = [_feature(grid.level0(item.region.clipped(grid.bounds)), item) for item in annotations]
    return {"type": "FeatureCollection", "features": features}


def _feature(box: Region, annotation: Annotation) -> dict[str, Any]:
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [[*box.corners, box.corners[0]]]},
        "properties": {
            "objectType": "tile",
            "classification": {"name": annotation.classification, "color": list(annotation.colour)},
            "measurements": {name: round(float(value), 4) for name, value in annotation.measurements.items()},
        },
    }
