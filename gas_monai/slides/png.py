"""PNG, compressed in strips on every core. The libraries use one, which takes as long as converting the image."""

import struct
from collections.abc import Iterator

import numpy as np
from isal import isal_zlib as zlib  # four times as quick as zlib, for the same size

from gas_monai.parallel import thread_map

_STRIP_BYTES = 1 << 20
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by the number of channels
_FILTER_UP = 2


def png_parts(pixels: np.ndarray, notice: str | None = None, mpp: float | None = None) -> Iterator[bytes]:
    """The file of grey, RGB or RGBA bytes, piece by piece."""
    height, width, channels = np.atleast_3d(pixels).shape
    yield b"\x89PNG\r\n\x1a\n"
    yield _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0))
    if notice:
        yield _chunk(b"tEXt", b"Description\0" + notice.encode())
    if mpp:
        yield _chunk(b"pHYs", round(1e6 / mpp).to_bytes(4) * 2 + b"\x01")  # pixels a metre
    step = max(_STRIP_BYTES // (width * channels), 1)

    def compress(top: int) -> tuple[np.ndarray, bytes]:
        """Each strip ends on a whole byte and refers to no other, so that they join into one deflate stream."""
        lines = _filtered(pixels, top, step)
        deflate = zlib.compressobj(1, wbits=-15)
        end = zlib.Z_FINISH if top + step >= height else zlib.Z_SYNC_FLUSH
        return lines, _chunk(b"IDAT", b"\x78\x01" * (top == 0) + deflate.compress(lines.data) + deflate.flush(end))

    checksum = zlib.adler32(b"")
    for lines, chunk in thread_map(compress, range(0, height, step)) if height > step else [compress(0)]:
        checksum = zlib.adler32(lines.data, checksum)
        yield chunk
    yield _chunk(b"IDAT", checksum.to_bytes(4))
    yield _chunk(b"IEND", b"")


def _filtered(pixels: np.ndarray, top: int, count: int) -> np.ndarray:
    """Each row less the one above it, after a byte that says so."""
    rows = pixels[top : top + count]
    rows = rows.reshape(len(rows), -1)
    lines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = _FILTER_UP, rows[0] - pixels[top - 1].ravel() if top else rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    return lines


def _chunk(kind: bytes, data: bytes) -> bytes:
    return b"".join((len(data).to_bytes(4), kind, data, zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)))
