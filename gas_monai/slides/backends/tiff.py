"""TIFF and OME-TIFF in general: which of a file's images are scenes, which their levels, and which only extras."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np
import tifffile

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.backends.base import FINEST_MPP, Backend
from gas_monai.slides.backends.oriented import ORIENTATION_TAG, upright
from gas_monai.slides.backends.scenes import SceneCanvas
from gas_monai.slides.backends.tiff_header import Listed, list_images
from gas_monai.slides.backends.tiff_pixels import TiffImage

_EXTRA = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview|barcode)(image)?(?![a-z])", re.IGNORECASE)
_OVERVIEW_COARSER_BY = 3  # scenes at 20× and 40× may share a file
_COMPARED_PX = 32
_MOST_IMAGES = 2000


@dataclass
class _Scene:
    listed: Listed
    levels: list[TiffImage]


class TiffBackend(Backend):
    def __init__(self, scene: _Scene) -> None:
        self.levels = sorted(scene.levels, key=lambda level: -level.bounds.area)
        sizes = [(level.bounds.width, level.bounds.height) for level in self.levels]
        super().__init__("tifffile", sizes, scene.listed.mpp, is_plain=not self.levels[0].page.is_tiled)
        for level in self.levels:
            level.prepare()
            if _is_stored_alike(level, self.levels[0]):
                level.base = self.levels[0]
        # libvips 8.14 converts each level of such a pyramid to YCbCr once more than the last.
        if len(self.levels) > 1 and self.levels[0].is_ycbcr and not _shows_the_same(self.levels[1], self.levels[0]):
            del self.levels[1:], self.level_sizes[1:]

    def read(self, level: int, region: Region) -> np.ndarray:
        return self.levels[level].read(region)


def _is_stored_alike(one: TiffImage, other: TiffImage) -> bool:
    return all(getattr(one.page, tag) == getattr(other.page, tag) for tag in ("compression", "photometric", "dtype"))


class _PlainTiffFile(tifffile.TiffFile):
    is_svs = False  # or the second page would always be the thumbnail


def open_tiff(path: Path) -> Backend:
    with _PlainTiffFile(path) as tiff:
        if not len(tiff.pages):
            raise ValueError("it is cut short")
        listed = list(islice(list_images(path, tiff), _MOST_IMAGES + 1))
        if len(listed) > _MOST_IMAGES:
            raise GasError(f"{path}: holds over {_MOST_IMAGES} images. Export the scenes that you need.")
        named = _without_named_extras(listed)
        candidates = _with_levels([item for item in named if item.image.channels >= 3] or named)
        scenes = _without_extras(candidates)
        opened = [upright(TiffBackend(scene), scene.levels[0].page.tags.valueof(ORIENTATION_TAG)) for scene in scenes]
    backend = opened[0] if len(opened) == 1 else SceneCanvas(opened)
    notes = [scene.listed.note for scene in scenes if scene.listed.note]
    if left_out := [scene.levels[0].bounds for scene in candidates if not any(scene is kept for kept in scenes)]:
        sizes = ", ".join(f"{bounds.width} × {bounds.height} px" for bounds in left_out[:5])
        notes.append(f"also holds what seems a label or an overview ({sizes}), which is left out")
    backend.notes += tuple(dict.fromkeys(notes))
    return backend


def _without_named_extras(listed: Sequence[Listed]) -> Sequence[Listed]:
    """A word such as "macro" in every name, or in that of the largest and finest image, came from the slide's own."""
    largest = max(listed, key=lambda item: item.image.bounds.area)
    is_finest = largest.mpp and all(largest.mpp <= item.mpp for item in listed if item.mpp)
    kept = [item for item in listed if not _EXTRA.search(item.name) or (is_finest and item is largest)]
    return kept if any(not item.is_reduced for item in kept) else listed


def _with_levels(listed: Sequence[Listed]) -> list[_Scene]:
    """Many programs store a level as an image of its own, and some do not mark it. Scenes keep the file's order."""
    scenes: list[_Scene] = []
    for item in sorted(listed, key=lambda item: -item.image.bounds.area):
        fitting = [scene for scene in scenes if _is_smaller_copy(item.image.bounds, scene.levels[-1].bounds)]
        if not (item.is_reduced and len(scenes) == 1):
            fitting = [scene for scene in fitting if _shows_the_same(item.image, scene.levels[-1])]
        if fitting:
            if item.image.page.is_tiled or item.is_reduced or not fitting[0].levels[0].page.is_tiled:
                fitting[0].levels += [item.image, *item.sub_images]
        elif not (scenes and (item.is_reduced or _repeats_a_level(item.image, scenes))):
            scenes.append(_Scene(item, [item.image, *item.sub_images]))
    order = {id(item): place for place, item in enumerate(listed)}
    return sorted(scenes, key=lambda scene: order[id(scene.listed)])


def _repeats_a_level(image: TiffImage, scenes: Sequence[_Scene]) -> bool:
    """As a thumbnail does that is larger than the last level."""
    pyramids = (scene.levels[0] for scene in scenes if len(scene.levels) > 1)
    return any(_is_smaller_copy(image.bounds, top.bounds) and _shows_the_same(image, top) for top in pyramids)


def _is_smaller_copy(small: Region, large: Region) -> bool:
    factor = max(large.width, large.height) / max(small.width, small.height)
    return factor > 1.4 and max(abs(large.width / factor - small.width), abs(large.height / factor - small.height)) < 2


def _shows_the_same(small: TiffImage, large: TiffImage) -> bool:
    """By the mean colour of 25 places."""
    small.prepare()
    large.prepare()
    factor = large.bounds.width / small.bounds.width
    if abs(large.bounds.width / round(factor) - small.bounds.width) <= 1:
        factor = round(factor)
    side = max(min(_COMPARED_PX, int(1024 / factor)), 1)
    for across, down in product(np.linspace(0.1, 0.8, 5), repeat=2):
        place = Region(int(across * small.bounds.width), int(down * small.bounds.height), side, side)
        place = place.clipped(small.bounds)
        own, other = small.read(place), large.read(place.scaled(factor, factor).clipped(large.bounds))
        if other.size and np.abs(own.mean((0, 1)) - other.mean((0, 1))).max() > 16:
            return False
    return True


def _without_extras(scenes: Sequence[_Scene]) -> list[_Scene]:
    """A label or overview that is not named as one is far coarser than the scans, or lacks the scale that they have."""
    scales = [scene.listed.mpp[0] if scene.listed.mpp else 0 for scene in scenes]
    largest = max((scene.levels[0] for scene in scenes), key=lambda image: image.bounds.area)
    finest = min((scale for scale in scales if scale >= FINEST_MPP), default=0)

    def is_scan(image: TiffImage, scale: float) -> bool:
        is_small = max(image.bounds.width, image.bounds.height) <= 1024 and image.bounds.area < largest.bounds.area / 4
        lacks_tiles = largest.page.is_tiled and not image.page.is_tiled
        if finest and (scale or image is not largest):
            return 0 < scale <= _OVERVIEW_COARSER_BY * finest and not (is_small and lacks_tiles)
        return not (is_small or lacks_tiles)

    scans = [scene for scene, scale in zip(scenes, scales, strict=True) if is_scan(scene.levels[0], scale)]
    # Where the largest states no scale, a smaller one that does is a label with a scanner's default.
    return [scene for scene in scans if not scene.listed.mpp] or scans or list(scenes)
