"""The images that a TIFF holds, with the name and scale that its tags, OME-XML or ImageJ header give each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from gas_monai.errors import GasError
from gas_monai.slides.backends.base import Scale, scale_of_tags
from gas_monai.slides.backends.tiff_pixels import TiffImage

_DESCRIPTION_TAG = 270
_UM_PER_UNIT = {
    "pm": 1e-6,
    "nm": 1e-3,
    "um": 1,
    "micron": 1,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
    "in": 25400,
    "inch": 25400,
}
_UM_PER_TAG_UNIT = {2: 25400, 3: 1e4, 4: 1e3, 5: 1}
_OME_COLOURS = {0xFF0000: "r", 0x00FF00: "g", 0x0000FF: "b"}


@dataclass(frozen=True)
class Listed:
    image: TiffImage
    name: str
    mpp: Scale | None
    is_reduced: bool  # marked as a smaller copy of another
    sub_images: tuple[TiffImage, ...] = ()  # the levels that it carries with it
    note: str = ""


def list_images(path: Path, tiff: Any) -> Iterator[Listed]:
    _mend_description(tiff.pages.first)
    if tiff.is_imagej and len({page.shape for page in islice(tiff.pages, 64)}) > 1:
        tiff.is_imagej = False  # Bio-Formats puts several series under a header that describes one
    described = _ome_images(tiff) if tiff.series and tiff.series[0].kind == "ome" else []
    for number, series in enumerate(tiff.series):
        ome = described[number] if len(described) == len(tiff.series) else None
        bits = None if ome is None else int(ome.get("SignificantBits", 0))
        carried = [level for level in series.levels[1:] if level.keyframe.is_subifd]
        for level in (level for level in series.levels if not any(level is other for other in carried)):
            own = [_planes(path, other, ome) for other in carried if level is series]
            for index, (pages, note) in enumerate(_planes(path, level, ome)):
                page = pages[0].keyframe
                yield Listed(
                    TiffImage(path, pages, bits),
                    level.name if ome is not None else f"{level.name} {page.description[:100]}",
                    _ome_scale(ome) or _imagej_scale(tiff, page) or _aperio_scale(page) or _tag_scale(page),
                    bool(page.is_reduced or page.is_subifd),
                    tuple(TiffImage(path, other[index][0], bits) for other in own if index < len(other)),
                    note,
                )


def _mend_description(page: Any) -> None:
    """tifffile drops one in neither UTF-8 nor Western Windows text. All that is needed of it is ASCII."""
    text = page.tags.valueof(_DESCRIPTION_TAG, "")
    text = text.decode("latin-1") if isinstance(text, bytes) else str(text)
    page.description = re.sub(r"^(ÿþ|þÿ|\ufeff)|[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text).strip()


def _planes(path: Path, series: Any, ome: Any) -> list[tuple[list[Any], str]]:
    """The pages of each image in a series, and a note where focal planes or times are left out."""
    outer = series.shape[: max(len(series.shape) - len(series.keyframe.shape), 0)]
    numbers, axes, notes = np.arange(int(np.prod(outer))).reshape(outer), series.axes[: len(outer)], []
    is_grey = series.keyframe.samplesperpixel == 1 and series.keyframe.photometric != tifffile.PHOTOMETRIC.PALETTE
    if is_grey and "C" not in axes and outer[-1:] == (3,) and (axes[-1] not in "ZT" or series.kind == "imagej"):
        axes = axes[:-1] + "C"
    for axis, what in (("Z", "focal planes"), ("T", "time points")):
        if axis in axes:
            count = numbers.shape[axes.index(axis)]
            chosen = count // 2 if axis == "Z" else 0
            numbers, axes = numbers.take(chosen, axes.index(axis)), axes.replace(axis, "", 1)
            notes.append(f"has {count} {what}; only number {chosen + 1} is read")
    if is_grey and "C" in axes:
        numbers = np.moveaxis(numbers, axes.index("C"), -1)
        numbers = numbers.reshape(-1, numbers.shape[-1])[:, _channel_order(ome, numbers.shape[-1])]
    else:
        numbers = np.reshape(numbers, (-1, 1))
    images = [[series[number] for number in row] for row in numbers.tolist()]
    folder = series.parent.filehandle.dirname
    if any(page is None or page.parent.filehandle.dirname != folder for pages in images for page in pages):
        raise GasError(f"{path}: some of its planes are missing. Copy every file of the set into one folder.")
    return [(pages, ", and ".join(notes)) for pages in images]


def _ome_images(tiff: Any) -> list[Any]:
    """The `Pixels` of each image that has data in the file."""
    found = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
    return [pixels for pixels in found if pixels.find("{*}TiffData") is not None]


def _channel_order(ome: Any, count: int) -> list[int]:
    channels = [] if ome is None else ome.findall("{*}Channel")
    by_name = [channel.get("Name", "")[:1].lower() for channel in channels]
    by_colour = [_OME_COLOURS.get(int(channel.get("Color", -1)) >> 8 & 0xFFFFFF, "") for channel in channels]
    for letters in (by_name, by_colour):
        if sorted(letters) == ["b", "g", "r"] and count == 3:
            return [letters.index(letter) for letter in "rgb"]
    return list(range(count))


def _micrometres(unit: str) -> float:
    """0 for a unit that is no length. Each wrong encoding of µm has something other than a letter before the m."""
    unit = re.sub(r"^micro(ns?|met(er|re)s?)$|^([^a-z]+|\\u00b5|\\u03bc)m$", "um", unit.strip().lower())
    return _UM_PER_UNIT.get(unit, 0)


def _ome_scale(ome: Any) -> Scale | None:
    if ome is None:
        return None
    x, y = (
        float(ome.get(f"PhysicalSize{axis}", 0)) * _micrometres(ome.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "XY"
    )
    return (x, y or x) if 0 < x < np.inf else None


def _imagej_scale(tiff: Any, page: Any) -> Scale | None:
    """ImageJ names its unit in the description, and gives pixels for each in the resolution tags."""
    unit = re.match(r"(?s)ImageJ=.*\nunit=([^\n]+)", tiff.pages.first.description)
    return unit and _tag_scale(page, _micrometres(unit[1]))


def _aperio_scale(page: Any) -> Scale | None:
    found = re.match(r"(?s)Aperio.*\|\s*MPP = (\d+[.,]?\d*)", page.description)
    return found and (float(found[1].replace(",", ".")),) * 2


def _tag_scale(page: Any, um_per_unit: float | None = None) -> Scale | None:
    if um_per_unit is None:
        um_per_unit = _UM_PER_TAG_UNIT.get(page.resolutionunit, 0)
    ratios = [page.tags.valueof(name, (0, 1)) for name in ("XResolution", "YResolution")]
    if not all(isinstance(ratio, tuple) and ratio[0] for ratio in ratios):
        return None
    return scale_of_tags(*(round(um_per_unit * ratio[1] / ratio[0], 8) for ratio in ratios))
