"""Preprocessing as MONAI transforms and datasets."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import IterableDataset
from monai.transforms import MapTransform, Transform

from gas_monai.data.sampling import open_entry, tile_view
from gas_monai.geometry import TILE_PX, WORKING_MPP
from gas_monai.networks.encoders import to_pixels, to_tensor
from gas_monai.slides.filters import TileFilter, Verdict
from gas_monai.slides.reader import open_slide
from gas_monai.slides.resample import padded_to
from gas_monai.slides.tiling import Tiler
from gas_monai.tables.manifest import Entry

Item = Mapping[Hashable, Any]


class TileSlided(MapTransform):
    """Adds `tissue`, `grid` and `regions` (all tissue tiles) for the slide whose path is under `keys`.

    An `mpp` in the item gives the scale where the file does not.
    """

    def __init__(self, keys: str = "image", tiler: Tiler | None = None) -> None:
        super().__init__(keys)
        self.tiler = tiler or Tiler()

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        with open_slide(data[self.keys[0]], data.get("mpp")) as slide:
            tiling = self.tiler(slide)
        return {**data, "tissue": tiling.tissue, "grid": tiling.grid, "regions": tiling.regions}


class JudgeTiled(MapTransform):
    """Adds the `verdict` of the background and blur filters on RGB bytes (height, width, 3)."""

    def __init__(self, keys: str = "image", tile_filter: TileFilter | None = None) -> None:
        super().__init__(keys)
        self.tile_filter = tile_filter or TileFilter()

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        return {**data, "verdict": self.tile_filter(np.asarray(data[self.keys[0]]))}


class _EachKey(MapTransform):
    transform: Callable[[Any], Any]

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class PixelsToTensor(Transform):
    """RGB bytes (height, width, 3), or an image file's path, to (3, height, width) in [-1, 1]."""

    def __init__(self, side: int | None = None) -> None:
        self.side = side

    def __call__(self, image: np.ndarray | str | Path) -> torch.Tensor:
        if isinstance(image, str | Path):
            with open_slide(image, tile_mpp=WORKING_MPP) as slide:
                image = slide.read(slide.bounds())
        return to_tensor(tile_view(image, TILE_PX, self.side) if self.side else np.array(image))


class PixelsToTensord(_EachKey):
    def __init__(self, keys: str | Sequence[str], side: int | None = None) -> None:
        super().__init__(keys)
        self.transform = PixelsToTensor(side)


class TensorToPixelsd(_EachKey):
    transform = staticmethod(to_pixels)


class SlideTiles(IterableDataset):
    """Streams `image`, `slide_id` and level-0 `x`, `y` for each tile; a DataLoader's workers take whole slides."""

    def __init__(
        self,
        entries: Sequence[Entry],
        tiler: Tiler | None = None,
        kept_only: bool = True,
        transform: Callable[[Item], Item] | None = None,
    ) -> None:
        super().__init__(entries)
        self.tiler, self.kept_only, self.tile_transform = tiler or Tiler(), kept_only, transform

    def __iter__(self) -> Iterator[Item]:
        for entry in super().__iter__():
            with open_entry(entry) as slide:
                tiling = self.tiler(slide)
                for tile in tiling:
                    if tile.verdict is Verdict.KEPT or not self.kept_only:
                        box = tiling.grid.level0(tile.region)
                        image = padded_to(tile.pixels, tiling.grid.tile_px)
                        item: Item = {"image": image, "slide_id": entry.slide_id, "x": box.x, "y": box.y}
                        yield self.tile_transform(item) if self.tile_transform else item
