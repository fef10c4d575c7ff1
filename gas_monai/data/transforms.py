"""Preprocessing as MONAI transforms and datasets."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import IterableDataset
from monai.transforms import MapTransform, Transform

from gas_monai.data.sampling import tile_view
from gas_monai.geometry import TILE_PX, WORKING_MPP
from gas_monai.networks.encoders import to_pixels, to_tensor
from gas_monai.slides.filters import TileFilter, Verdict
from gas_monai.slides.images import as_pixels
from gas_monai.slides.reader import Slide, open_slide
from gas_monai.slides.resample import padded_to
from gas_monai.slides.tiling import Tiler, Tiling
from gas_monai.tables.manifest import Entry

Item = Mapping[Hashable, Any]


class TileSlided(MapTransform):
    """Adds `tissue`, `grid` and `regions` (all tissue tiles) for the slide whose path is under `keys`.

    An `mpp` in the item gives the scale where the file does not. For an open slide it adds the `tiling` too.
    """

    def __init__(self, keys: str = "image", tiler: Tiler | None = None) -> None:
        super().__init__(keys)
        self.tiler = tiler or Tiler()

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        source = data[self.keys[0]]
        if isinstance(source, Slide | Tiling):
            tiling = self.tiler(source)
            data = {**data, "tiling": tiling}
        else:
            with self.tiler.open(Path(source), data.get("mpp")) as slide:
                tiling = self.tiler(slide)
        return {**data, "tissue": tiling.tissue, "grid": tiling.grid, "regions": tiling.regions}


class JudgeTiled(MapTransform):
    """Adds the `verdict` of the background and blur filters on RGB bytes (height, width, 3).

    `mpp` and `source_mpp` in the item give the tile's scale and the scan's, where they are not 0.5 µm/px.
    """

    def __init__(self, keys: str = "image", tile_filter: TileFilter | None = None) -> None:
        super().__init__(keys)
        self.tile_filter = tile_filter or TileFilter()

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        scales = data.get("source_mpp", WORKING_MPP), data.get("mpp", WORKING_MPP)
        return {**data, "verdict": self.tile_filter(np.asarray(data[self.keys[0]]), *scales)}


class _EachKey(MapTransform):
    transform: Callable[[Any], Any]

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class PixelsToTensor(Transform):
    """RGB bytes (height, width, 3), or an image file's path, to (3, height, width) in [-1, 1].

    With `side`, it takes a tile of up to `tile_px`, and resizes it for an encoder.
    """

    def __init__(self, side: int | None = None, tile_px: int = TILE_PX) -> None:
        self.side, self.tile_px = side, tile_px

    def __call__(self, image: np.ndarray | str | Path) -> torch.Tensor:
        if isinstance(image, str | Path):
            with open_slide(image, tile_mpp=WORKING_MPP) as slide:
                image = slide.read(slide.bounds())
        return to_tensor(tile_view(as_pixels(image), self.tile_px, self.side) if self.side else as_pixels(image))


class PixelsToTensord(_EachKey):
    def __init__(self, keys: str | Sequence[str], side: int | None = None, tile_px: int = TILE_PX) -> None:
        super().__init__(keys)
        self.transform = PixelsToTensor(side, tile_px)


class TensorToPixelsd(_EachKey):
    transform = staticmethod(to_pixels)


class Renormalised(_EachKey):
    """Probabilities that add up to 1 in double precision. In single, sure ones all round to 1 and cannot be ranked."""

    @staticmethod
    def transform(probabilities: Any) -> np.ndarray:
        values = np.asarray(probabilities, float)
        return values / values.sum()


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
            with self.tiler.open(entry.file, entry.mpp) as slide:
                tiling = self.tiler(slide)
                for tile in tiling:
                    if tile.verdict is Verdict.KEPT or not self.kept_only:
                        box = tiling.grid.level0(tile.region)
                        image = padded_to(tile.pixels, tiling.grid.tile_px)
                        item: Item = {"image": image, "slide_id": entry.slide_id, "x": box.x, "y": box.y}
                        yield self.tile_transform(item) if self.tile_transform else item
