from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from gas_monai import api
from gas_monai.generation.conversion import Converter
from gas_monai.geometry import Region
from gas_monai.networks.generator import Generator
from gas_monai.slides.reader import open_slide, slide_from_pixels
from gas_monai.slides.tiling import Tiler
from gas_monai.stats.change import haematoxylin
from gas_monai.stats.faithfulness import checkerboard, nucleus_auroc
from tests.samples import convert_pixels, largest_difference, read_all, tissue_field


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("mpp", [0.5, 0.3, 0.499])
def test_tiled_output_equals_the_whole_image_in_one_pass(phantom, mpp, precision):
    path = phantom.save(Path("a.tiff"), mpp)
    api.convert(path, "out.tiff", lossless=True, precision=precision)
    conversion = api.load_converter(precision=precision).open(open_slide(path))
    frozen, whole = conversion.pair(conversion.bounds)
    assert largest_difference(read_all("out.tiff"), whole) <= 1
    assert cv2.absdiff(frozen, whole).mean() > 2


@pytest.mark.parametrize("region", [Region(1001, 3, 77, 1030), Region(2290, 1560, 40, 40), Region(-5, 700, 600, 1)])
def test_any_region_equals_that_part_of_the_whole(converter, slide, region):
    conversion = converter.open(open_slide(slide))
    around = conversion.bounds.grown(64)
    assert largest_difference(conversion.read(region), conversion.read(around)[region.within(around)]) <= 1


def test_a_real_slide_has_no_seams(converter, data):
    conversion = converter.open(open_slide(data / "slides/TCGA-CR-7395-01A-01-TS1.svs", 1.0))
    region = Region(300, 1900, 1800, 1300)
    assert largest_difference(conversion.read(region), conversion.pair(region)[1]) <= 1


def test_half_precision_stays_close_to_full(slide):
    half, full = (
        api.load_converter(precision=p).open(open_slide(slide)).read(Region(700, 400, 512, 512))
        for p in ("bfloat16", "float32")
    )
    assert cv2.absdiff(half, full).mean() < 1


@pytest.mark.parametrize("size", [(1, 1), (37, 5), (1025, 1027), (2049, 515)])
def test_odd_sizes_come_through_an_identity_network_aligned_to_the_pixel(size):
    network = Generator()
    for parameter in network.head.parameters():
        torch.nn.init.zeros_(parameter)
    pixels = np.tile(tissue_field(), (3, 5, 1))[: size[1], : size[0]].copy()
    assert np.array_equal(convert_pixels(Converter(network, Tiler()), pixels), pixels)


def test_glass_and_pen_keep_their_pixels_and_nuclei_their_place(converter, phantom):
    generated = convert_pixels(converter, phantom.pixels)
    far_from_tissue = cv2.dilate(phantom.tissue.astype(np.uint8), np.ones((17, 17), np.uint8)) == 0
    assert np.array_equal(generated[far_from_tissue], phantom.pixels[far_from_tissue])
    assert nucleus_auroc(generated, phantom.nuclei) > nucleus_auroc(phantom.pixels, phantom.nuclei) - 0.003
    assert checkerboard(phantom.pixels, generated) < 0.7


def test_stain_bled_into_the_glass_is_not_repainted_and_leaves_no_seam(converter, phantom):
    y, x = np.ogrid[: phantom.pixels.shape[0], : phantom.pixels.shape[1]]
    bleed = np.exp(-((x - 200) ** 2 + (y - 800) ** 2) / 600**2)[..., None]
    pixels = (phantom.pixels * (1 - bleed * (0.02, 0.14, 0.05))).astype(np.uint8)
    conversion = converter.open(slide_from_pixels(pixels))
    generated = conversion.read(conversion.bounds)
    glass = cv2.dilate(phantom.tissue.astype(np.uint8), np.ones((9, 9), np.uint8)) == 0
    assert largest_difference(generated[glass], pixels[glass]) <= 2
    assert cv2.absdiff(generated, pixels)[phantom.tissue].mean() > 5
    assert largest_difference(generated, conversion.pair(conversion.bounds)[1]) <= 1


def test_a_neighbour_that_is_half_glass_causes_no_step_in_colour(converter):
    pixels = np.tile(tissue_field(256), (4, 8, 1))
    pixels[:, 1536:] = 243
    generated = convert_pixels(converter, pixels)
    assert largest_difference(generated[:, 768:1024], generated[:, 1024:1280]) <= 1


def test_a_white_field_keeps_its_glass_and_its_one_nucleus(converter):
    pixels = cv2.circle(np.full((512, 512, 3), 244, np.uint8), (200, 300), 8, (80, 50, 130), -1)
    generated = convert_pixels(converter, pixels)
    near = cv2.circle(np.zeros((512, 512), np.uint8), (200, 300), 16, 1, -1) > 0
    assert (generated[~near] == 244).all()
    assert haematoxylin(generated)[296:304, 196:204].mean() > 0.4 * haematoxylin(pixels)[300, 200]
