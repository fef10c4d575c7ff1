"""OpenSlide: every vendor format but iSyntax, and the one source of their levels and scale."""

from pathlib import Path

import numpy as np
import openslide
import tifffile

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.backends.base import believable, on_white
from gas_monai.slides.backends.jpeg_tiles import JpegTiles
from gas_monai.slides.backends.tile_cache import CACHE_BYTES

MAX_TILE_PIXELS = 4096**2  # a tile is decoded whole; scanners write 240 to 1,024 px a side
_CACHE = openslide.OpenSlideCache(CACHE_BYTES)
_OME_UNIT_UM = {"µm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3}


class OpenSlideBackend:
    name = "openslide"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._slide = self._open()
        self.level_sizes = list(self._slide.level_dimensions)
        self._tile_sizes = [self._tile_size(level) for level in range(len(self.level_sizes))]
        for width, height in self._tile_sizes:
            if width * height > MAX_TILE_PIXELS:
                raise GasError(f"{path}: its tiles of {width} × {height} px are over 4096². Save it with smaller ones.")
        self.mpp = self._stated_mpp()
        is_tiff = self._slide.properties["openslide.vendor"] in ("aperio", "generic-tiff", "philips")
        self._jpeg_tiles = JpegTiles(path) if is_tiff else None

    def _open(self) -> openslide.OpenSlide:
        slide = openslide.OpenSlide(self._path)
        slide.set_cache(_CACHE)
        return slide

    def _tile_size(self, level: int) -> tuple[int, int]:
        """(0, 0) where the format has no regular tiles."""
        properties, key = self._slide.properties, f"openslide.level[{level}].tile-"
        return int(properties.get(f"{key}width", 0)), int(properties.get(f"{key}height", 0))

    def _stated_mpp(self) -> tuple[float, float] | None:
        properties = self._slide.properties
        x, y = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        if properties["openslide.vendor"] != "generic-tiff":
            return (x, y) if x > 0 and y > 0 else None
        description = properties.get("tiff.ImageDescription", "")
        return believable(_ome_mpp(description) if description.rstrip().endswith("OME>") else None) or believable(
            (x, y)
        )

    def read(self, level: int, region: Region) -> np.ndarray:
        if self._jpeg_tiles:
            self._jpeg_tiles.verify(self.level_sizes[level], region)
        return self._decode(level, region)

    def _decode(self, level: int, region: Region) -> np.ndarray:
        downsample = self._slide.level_downsamples[level]
        origin = round(region.x * downsample), round(region.y * downsample)
        try:
            return on_white(np.asarray(self._slide.read_region(origin, level, (region.width, region.height))))
        except openslide.OpenSlideError:
            # After one bad tile a handle refuses every read.
            self._slide = self._open()
            raise

    def close(self) -> None:
        self._slide.close()


def _ome_mpp(description: str) -> tuple[float, float]:
    image = tifffile.xml2dict(description)["OME"]["Image"]
    pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
    x, y = (
        pixels.get(f"PhysicalSize{axis}", 0) * _OME_UNIT_UM.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return x, y
