"""The scenes of one file side by side on a white canvas, so that they are one slide, as they were on the glass."""

import math
from collections.abc import Sequence

import numpy as np

from gas_monai.geometry import Region
from gas_monai.slides.backends.base import Backend
from gas_monai.slides.levels import read_scaled

_GAP_PX = 256
_CORNER_STEP_PX = 1024  # so that a scene starts on a whole pixel of every level


class SceneCanvas(Backend):
    """At the scale of the finest scene. The first lies at (0, 0)."""

    def __init__(self, scenes: Sequence[Backend]) -> None:
        finest = min((scene.stated_mpp for scene in scenes if scene.stated_mpp), default=None)
        self._scenes = scenes
        self._steps = [
            (finest[0] / own[0], finest[1] / own[1]) if finest and own else (1.0, 1.0)
            for own in (scene.stated_mpp for scene in scenes)
        ]
        self._places = _in_rows(
            [
                (round(scene.level_sizes[0][0] / across), round(scene.level_sizes[0][1] / down))
                for scene, (across, down) in zip(scenes, self._steps, strict=True)
            ]
        )
        width, height = max(place.right for place in self._places), max(place.bottom for place in self._places)
        factors = [2**level for level in range(11) if not level or min(width, height) >> level >= 128]
        corners = ", ".join(f"({place.x}, {place.y})" for place in self._places[:8]) + ", …" * (len(scenes) > 8)
        super().__init__(
            scenes[0].name,
            [(-(-width // factor), -(-height // factor)) for factor in factors],
            finest,
            notes=(f"holds {len(scenes)} scenes, which are read as one slide, with their corners at {corners}",),
        )

    def read(self, level: int, region: Region) -> np.ndarray:
        pixels, factor = np.full((region.height, region.width, 3), 255, np.uint8), 2**level
        for scene, place, (across, down) in zip(self._scenes, self._places, self._steps, strict=True):
            box = Region(place.x // factor, place.y // factor, -(-place.width // factor), -(-place.height // factor))
            if (part := region.clipped(box)).area:
                own = Region(part.x - box.x, part.y - box.y, part.width, part.height)
                pixels[part.within(region)] = read_scaled(scene, scene.read, own, (across * factor, down * factor))
        return pixels


def _in_rows(sizes: Sequence[tuple[int, int]]) -> list[Region]:
    """Left to right, in rows that keep the canvas roughly square."""
    cells = [Region(0, 0, width + _GAP_PX, height + _GAP_PX).aligned(_CORNER_STEP_PX) for width, height in sizes]
    row_width = 1.5 * math.sqrt(sum(cell.area for cell in cells))
    places, x, y, next_row = [], 0, 0, 0
    for size, cell in zip(sizes, cells, strict=True):
        if x and x + cell.width > row_width:
            x, y = 0, next_row
        places.append(Region(x, y, *size))
        x, next_row = x + cell.width, max(next_row, y + cell.height)
    return places
