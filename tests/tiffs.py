"""TIFF files in the layouts that scanners, converters and cameras write."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from gas_monai.geometry import Region
from gas_monai.slides.resample import shrink
from tests.samples import tissue_field

LOSSY = ("jpeg", "jpeg rgb", "jpeg mistagged", "jpeg 4:4:4")
LOSSLESS = ("none", "zlib", "zlib predictor", "lzw", "lzw predictor", "zstd", "packbits", "jpeg2000", "j2k 33003")
_CODECS = {
    "none": {},
    "jpeg rgb": {"compression": "jpeg", "compressionargs": {"level": 97, "outcolorspace": "rgb"}},
    "jpeg 4:4:4": {"compression": "jpeg", "compressionargs": {"level": 97}, "subsampling": (1, 1)},
    **{name: {"compression": "jpeg", "compressionargs": {"level": 97}} for name in ("jpeg", "jpeg mistagged")},
    **{f"{name} predictor": {"compression": name, "predictor": True} for name in ("zlib", "lzw")},
    "j2k 33003": {"compression": 33003},
}


@cache
def _field(seed):
    return cv2.GaussianBlur(tissue_field(256, seed), (0, 0), 1.5)


def section(width=600, height=500, seed=0, glass=242):
    """Drawn tissue in the left three quarters, less a margin, on glass."""
    pixels = np.full((height, width, 3), glass, np.uint8)
    tissue = np.tile(_field(seed), (height // 256 + 1, width // 256 + 1, 1))
    inside = np.s_[height // 8 : height * 7 // 8, width // 8 : width * 3 // 4]
    pixels[inside] = tissue[inside]
    return pixels


@dataclass(frozen=True)
class Layout:
    header: str = "tags"  # or ome, imagej, aperio
    colours: str = "interleaved"  # or planar, pages, alpha
    codec: str = "zlib"
    tile: tuple | None = (256, 256)
    pyramid: str = ""  # or pages, unmarked pages, subifds
    bits: int = 8
    byteorder: str = "<"
    bigtiff: bool = False
    label: bool = False

    @property
    def is_possible(self):
        """Whether the format has room for it."""
        return not (
            (self.codec in LOSSY and (self.bits > 8 or self.colours == "alpha"))
            or (self.codec in LOSSY[1:] and self.colours != "interleaved")
            or (self.codec == "jpeg" and self.colours == "planar")
            or (self.codec.startswith("j") and self.bits > 8 and self.byteorder == ">")
            or (self.colours == "pages" and self.header != "ome")
            or (self.header == "imagej" and (self.pyramid or self.label or self.bigtiff))
            or (self.header == "imagej" and (self.colours, self.bits) != ("interleaved", 8))
            or (self.header == "aperio" and (not self.tile or self.pyramid == "subifds"))
        )

    def write(self, path, pixels, mpp=0.5):
        levels = [pixels, *(shrink(pixels, factor) for factor in (2, 4) if self.pyramid)]
        kinds = {"ome": self.header == "ome", "imagej": self.header == "imagej"}
        with tifffile.TiffWriter(path, byteorder=self.byteorder, bigtiff=self.bigtiff, **kinds) as tiff:
            for number, level in enumerate(levels):
                tiff.write(self._stored(level), **self._options(number, mpp * 2**number))
            if self.label:
                named = {"metadata": {"Name": "label"}} if kinds["ome"] else {"description": "label", "metadata": None}
                tiff.write(np.full((90, 70, 3), 30, np.uint8), photometric="rgb", **named)
        if self.codec == "jpeg mistagged":
            with tifffile.TiffFile(path, mode="r+") as tiff:
                for page in [level.keyframe for series in tiff.series for level in series.levels]:
                    page.tags["PhotometricInterpretation"].overwrite(2)
        return Path(path)

    def _stored(self, pixels):
        if self.colours == "alpha":
            pixels = np.dstack([pixels, np.full_like(pixels[..., 0], 255)])
        if self.bits > 8:
            pixels = np.rint(pixels * ((2**self.bits - 1) / 255)).astype(np.uint16)
        return np.moveaxis(pixels, 2, 0) if self.colours in ("planar", "pages") else pixels

    def _options(self, level, mpp):
        options = {"tile": self.tile, "rowsperstrip": None if self.tile else 48, "photometric": "rgb", "metadata": None}
        options |= _CODECS.get(self.codec, {"compression": self.codec})
        options |= {
            "planar": {"planarconfig": "separate"},
            "pages": {"photometric": "minisblack"},
            "alpha": {"extrasamples": ["unassalpha"]},
        }.get(self.colours, {})
        options["subfiletype"] = int(level > 0 and self.pyramid != "unmarked pages" and self.header != "aperio")
        if self.pyramid == "subifds" and not level:
            options["subifds"] = 2
        if self.header == "ome" and not (level and self.pyramid == "subifds"):
            axes = {"planar": "SYX", "pages": "CYX"}.get(self.colours, "YXS")
            options["metadata"] = {"axes": axes, "PhysicalSizeX": mpp, "PhysicalSizeY": mpp}
        elif self.header == "imagej":
            options |= {"metadata": {"unit": "micron"}, "resolution": (1 / mpp, 1 / mpp)}
        elif self.header == "aperio":
            options["description"] = f"Aperio Image Library\n|AppMag = 20|MPP = {mpp}"
        elif self.header == "tags":
            options |= {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"}
        return options


def write_sparse(path, pixels, corner=(1024, 512)):
    """`pixels` at `corner` of a canvas whose other tiles are missing, which OpenSlide and so QuPath crop away."""
    placed = Region(*corner, pixels.shape[1], pixels.shape[0])
    assert placed == placed.aligned(256)
    tiles = (
        imagecodecs.zlib_encode(np.ascontiguousarray(pixels[tile.within(placed)])) if tile.clipped(placed).area else b""
        for tile in Region(0, 0, placed.right + 256, placed.bottom).split(256)
    )
    shape, scale = (placed.bottom, placed.right + 256, 3), {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(
        path, tiles, shape=shape, dtype=np.uint8, tile=(256, 256), compression="zlib", metadata=None, **scale
    )
    return Path(path)
