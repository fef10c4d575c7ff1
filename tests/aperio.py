"""Aperio-style slides of any size, repeated from a small texture so that few tiles need encoding."""

import io
from functools import cache

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from gas_monai.geometry import Region
from gas_monai.slides.resample import shrink

_TILE = Region(0, 0, 256, 256)
_COMPRESSION = {"jpeg": ("jpeg", "ycbcr"), "j2k": (33005, "rgb")}
_J2K_RATIO = 14  # as in TCGA's files; decoding time follows from it


def write_aperio(path, texture, tissue, size, mpp, codec="jpeg"):
    """`texture` fills the region `tissue`, on glass, at levels 1, 4 and 16."""
    compression, photometric = _COMPRESSION[codec]
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in (1, 4, 16):
            bounds = Region(0, 0, size[0] // factor, size[1] // factor)
            tiff.write(
                _encoded_tiles(shrink(texture, factor), tissue.scaled(1 / factor, 1 / factor), bounds, codec),
                shape=(bounds.height, bounds.width, 3),
                dtype=np.uint8,
                tile=(_TILE.height, _TILE.width),
                compression=compression,
                photometric=photometric,
                description=f"Aperio Image Library\n{size[0]}x{size[1]} (256x256)|MPP = {mpp}",
                metadata=None,
            )
    return path


def _encoded_tiles(texture, tissue, bounds, codec):
    @cache
    def encode(x, y, stained):
        pixels = np.full((_TILE.height, _TILE.width, 3), 242, np.uint8)
        content = texture.take(range(y, y + _TILE.height), 0, mode="wrap").take(
            range(x, x + _TILE.width), 1, mode="wrap"
        )
        pixels[stained.within(_TILE)] = content[stained.within(_TILE)]
        if codec == "jpeg":
            return bytes(imagecodecs.jpeg8_encode(pixels, level=80, subsampling=(2, 2)))
        options = {"no_jp2": True, "irreversible": True, "mct": 1, "quality_layers": [_J2K_RATIO]}
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG2000", **options)
        return stream.getvalue()

    for tile in bounds.split(_TILE.width):
        part = tissue.clipped(Region(tile.x, tile.y, _TILE.width, _TILE.height))
        if part.area:
            own = Region(part.x - tile.x, part.y - tile.y, part.width, part.height)
            yield encode(tile.x % len(texture), tile.y % len(texture), own)
        else:
            yield encode(0, 0, Region(0, 0, 0, 0))
