"""What the reader needs from a slide library."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.errors import GasError
from gas_monai.geometry import Region

Scale = tuple[float, float]
FINEST_MPP = 0.08  # a 100× oil scan has about 0.1
_COARSEST_TAG_MPP = 10.0  # coarser tags describe paper or a screen: 72 dpi would be 352.8 µm/px
MAX_PLAIN_PIXELS = 400_000_000
_MAX_TILE_PIXELS = 4096**2  # a tile is decoded whole; scanners write 240 to 1,024 px a side


@dataclass(eq=False)
class Backend:
    """An open file: what its header says, and a way to decode it."""

    name: str
    level_sizes: list[tuple[int, int]]
    stated_mpp: Scale | None
    is_plain: bool = False  # without tiles, so decoded whole
    qupath_origin: tuple[int, int] = (0, 0)
    blurred_levels: tuple[int, ...] = ()  # those that the library interpolates too much for models to work on
    notes: tuple[str, ...] = ()  # what the user must know about how the file is read

    @property
    def mpp(self) -> Scale | None:
        """The stated scale, if a light microscope could have it."""
        return self.stated_mpp if self.stated_mpp and min(self.stated_mpp) >= FINEST_MPP else None

    @property
    def header(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Backend)}

    def read(self, level: int, region: Region) -> np.ndarray:
        """RGB bytes of a region that lies inside the level, in that level's pixels. Unscanned areas are white."""
        raise NotImplementedError

    def read_into(self, level: int, region: Region, pixels: np.ndarray) -> None:
        """A backend that assembles tiles saves a copy by doing so in place."""
        pixels[:] = self.read(level, region)

    def close(self) -> None:
        """Nothing to do where no handle is held."""


def scale_of_tags(x: float, y: float) -> Scale | None:
    """Most programs fill resolution tags whether or not they know the scale."""
    return (x, y) if 0 < x <= _COARSEST_TAG_MPP and 0 < y <= _COARSEST_TAG_MPP else None


def refuse_huge_tiles(path: Path, width: int, height: int) -> None:
    if width * height > _MAX_TILE_PIXELS:
        raise GasError(f"{path}: its tiles of {width} × {height} px are over 4096². Save it with smaller ones.")


def refuse_huge_plain(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PLAIN_PIXELS:
        raise GasError(
            f"{path}: {width} × {height} px is over the limit of {MAX_PLAIN_PIXELS // 10**6} megapixels "
            "for an image that must be decoded whole. Save it as a tiled TIFF."
        )


def greyscale_error(name: object) -> GasError:
    return GasError(f"{name}: is a greyscale image, not brightfield H&E. Supply a colour scan.")
