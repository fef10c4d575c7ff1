from pathlib import Path

import cv2
import numpy as np
import openslide
import pytest
import tifffile

from gas_monai import SYNTHETIC_NOTICE
from gas_monai.geometry import Region
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.writer import BLOCK_PX, writing
from tests.samples import read_all


def write(name, pixels, lossless):
    bounds = Region(0, 0, pixels.shape[1], pixels.shape[0])
    with writing(Path(name), bounds, 0.5, lossless) as add:
        for block in reversed(list(bounds.split(BLOCK_PX))):
            add(block, pixels[block.within(bounds)])
        assert not list(Path().glob("[!.]*"))


@pytest.mark.parametrize("lossless", [True, False])
def test_openslide_reads_back_the_pyramid_and_its_scale(phantom, lossless):
    write("a.tiff", phantom.pixels, lossless)
    slide = openslide.OpenSlide("a.tiff")
    assert slide.level_dimensions == ((2301, 1567), (1151, 784), (576, 392), (288, 196), (144, 98))
    assert float(slide.properties["openslide.mpp-x"]) == float(slide.properties["openslide.mpp-y"]) == 0.5
    assert slide.properties["openslide.comment"] == SYNTHETIC_NOTICE
    for level, size in enumerate(slide.level_dimensions):
        pixels = np.asarray(slide.read_region((0, 0), level, size))[..., :3]
        assert cv2.absdiff(pixels, cv2.resize(phantom.pixels, size, interpolation=cv2.INTER_AREA)).mean() < 5


@pytest.mark.parametrize("name", ["a.tiff", "a.ome.tif", "a.png"])
def test_lossless_output_is_exact_marked_and_states_its_scale(phantom, name):
    write(name, phantom.pixels, lossless=True)
    assert np.array_equal(read_all(name), phantom.pixels)
    assert is_synthetic(Path(name))


def test_ome_tiff_has_its_pyramid_in_sub_images(phantom):
    write("a.ome.tif", phantom.pixels, lossless=False)
    with tifffile.TiffFile("a.ome.tif") as tiff:
        assert tiff.is_ome and len(tiff.series[0].levels) == 5 and 'PhysicalSizeX="0.5"' in tiff.ome_metadata
        assert cv2.absdiff(tiff.asarray(), phantom.pixels).mean() < 4
