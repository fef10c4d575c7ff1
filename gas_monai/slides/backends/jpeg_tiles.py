"""Finds broken JPEG tiles in a TIFF. cuCIM returns arbitrary pixels for one, and OpenSlide fills in a short one."""

import re
from pathlib import Path

import numpy as np
import tifffile

from gas_monai.geometry import Region

_START, _SCAN, _END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
# Within a scan, 0xFF is followed only by stuffing, a restart, or the tables and header of another scan.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff\xc4\xda]")


class JpegTiles:
    def __init__(self, path: Path) -> None:
        self._path = path
        with tifffile.TiffFile(path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            self._levels = {
                (page.imagewidth, page.imagelength): (
                    page.tilewidth,
                    page.tilelength,
                    np.array([page.dataoffsets, page.databytecounts]).T,
                )
                for page in pages
                if page.is_tiled and page.compression == tifffile.COMPRESSION.JPEG
            }

    def verify(self, level_size: tuple[int, int], region: Region) -> None:
        if level_size not in self._levels:
            return
        width, height, places = self._levels[level_size]
        across = -(-level_size[0] // width)
        with self._path.open("rb", buffering=0) as file:
            for row in range(region.y // height, (region.bottom - 1) // height + 1):
                for offset, length in places[
                    row * across + region.x // width : row * across + (region.right - 1) // width + 1
                ].tolist():
                    file.seek(offset)
                    if length and not _is_whole(file.read(length)):
                        raise ValueError("a JPEG tile is broken")


def _is_whole(tile: bytes) -> bool:
    scan = tile.find(_SCAN)
    marker = _MARKER.search(tile, scan) if tile.startswith(_START) and scan > 0 else None
    return marker is not None and marker[0] == _END
