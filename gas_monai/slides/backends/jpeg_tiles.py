"""What the JPEG tiles of a TIFF say of themselves: their colour space, and whether they are whole."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gas_monai.geometry import Region

_START, _SCAN, _END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
# Within a scan, 0xFF is followed only by stuffing, a restart, or the tables and header of another scan.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff\xc4\xda]")
_JFIF, _ADOBE, _FRAMES = 0xE0, 0xEE, (0xC0, 0xC1, 0xC2)


class JpegTiles:
    """cuCIM returns arbitrary pixels for a broken tile, and OpenSlide fills in a short one."""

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
                    if length:
                        require_whole(file.read(length))


def require_whole(tile: bytes) -> None:
    scan = tile.find(_SCAN)
    marker = _MARKER.search(tile, scan) if tile.startswith(_START) and scan > 0 else None
    if marker is None or marker[0] != _END:
        raise ValueError("a JPEG tile is broken")


def start_of_a_tile(page: Any) -> bytes:
    file = page.parent.filehandle
    file.seek(page.dataoffsets[int(np.argmax(page.databytecounts))])
    return file.read(4096)


def says_ycbcr(page: Any) -> bool:
    """By a JFIF or Adobe marker, or by subsampled components. Aperio's RGB tiles have none of these."""
    for stream in (page.jpegtables or b"", start_of_a_tile(page)):
        at = len(_START)
        while len(head := stream[at : at + 16]) == 16 and head[0] == 0xFF and not head.startswith(_SCAN):
            if head[1] == _JFIF or (head[1] == _ADOBE and head[15] == 1):
                return True
            if head[1] in _FRAMES and head[9] == 3 and head[11] != head[14]:
                return True
            at += 2 + int.from_bytes(head[2:4])
    return False


def is_mistagged(page: Any) -> bool:
    """YCbCr tiles under an RGB tag, which Bio-Formats writes and both OpenSlide and cuCIM turn salmon."""
    is_rgb_jpeg = (page.compression, page.photometric) == (tifffile.COMPRESSION.JPEG, tifffile.PHOTOMETRIC.RGB)
    return is_rgb_jpeg and says_ycbcr(page)
