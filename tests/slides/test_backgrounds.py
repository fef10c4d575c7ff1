"""Camera photographs, black fill, pen, fat and other stains."""

import cv2
import numpy as np
import pytest
import skimage.data

from gas_monai.errors import GasError
from gas_monai.slides.colours import DENSITY, STAIN_MATRIX
from gas_monai.slides.reader import open_slide, slide_from_pixels
from gas_monai.slides.tissue import TissueFinder
from tests.samples import convert_pixels, largest_difference, tissue_field

FIELD = tissue_field()
PX_PER_MM2 = 4e6


def disc(side, radius, centre=None):
    return cv2.circle(np.zeros((side, side), np.uint8), centre or (side // 2, side // 2), radius, 1, -1) > 0


def on_glass(where, field=FIELD):
    tissue = np.tile(field, (len(where) // len(field) + 1, where.shape[1] // field.shape[1] + 1, 1))
    return np.where(where[..., None], tissue[: len(where), : where.shape[1]], np.uint8(242))


def photographed(pixels, gains, vignette=0.0):
    across = np.linspace(-1, 1, len(pixels), dtype=np.float32) ** 2
    light = (1 - vignette * (across + across[:, None]) / 2)[..., None] * np.float32(gains)
    noise = np.random.default_rng(0).standard_normal(pixels.shape, np.float32) * 1.5
    return np.clip(pixels * light + noise, 0, 255).astype(np.uint8)


def found(pixels, mpp=0.5):
    return TissueFinder()(slide_from_pixels(pixels, mpp))


@pytest.mark.parametrize("side", [640, 1100], ids=["tile image", "photograph"])
@pytest.mark.parametrize(
    ("gains", "vignette"),
    [
        ((0.6,) * 3, 0),
        ((0.4,) * 3, 0),
        ((0.8, 0.9, 1), 0),
        ((1, 0.95, 0.7), 0),
        ((0.7, 0.55, 0.4), 0),
        ((0.9,) * 3, 0.4),
    ],
    ids=["dim", "very dim", "blue", "yellow", "dim tungsten", "vignette"],
)
def test_glass_in_any_light_stays_glass_and_keeps_its_pixels(converter, side, gains, vignette):
    section, glass = disc(side, side // 3), ~disc(side, side // 3 + 8)
    pixels = photographed(on_glass(section), gains, vignette)
    converted = convert_pixels(converter, pixels)
    assert largest_difference(converted[glass], pixels[glass]) <= 2
    assert np.abs(converted[section].astype(int) - pixels[section]).mean() > 2
    assert side < 1024 or found(pixels).area_mm2 == pytest.approx(section.sum() / PX_PER_MM2, rel=0.05)


def test_dim_glass_is_found_inside_white_fill():
    section = disc(1100, 300)
    pixels = np.pad(
        photographed(on_glass(section), (0.6, 0.62, 0.7)), ((900, 0), (0, 900), (0, 0)), constant_values=255
    )
    assert found(pixels).area_mm2 == pytest.approx(section.sum() / PX_PER_MM2, rel=0.05)


@pytest.mark.parametrize("radius", [400, 900], ids=["with glass", "tissue alone"])
def test_black_fill_is_unscanned_and_stays_black(converter, radius):
    section = disc(1024, radius)
    pixels = np.pad(on_glass(section), ((1000, 1500), (700, 1500), (0, 0)))
    assert found(pixels).area_mm2 == pytest.approx(section.sum() / PX_PER_MM2, rel=0.08)
    assert not convert_pixels(converter, pixels)[~pixels.any(2)].any()


@pytest.mark.parametrize("side", [896, 1408])
@pytest.mark.parametrize("black", [0, 22])
def test_an_eyepieces_surround_is_neither_tissue_nor_ink(converter, side, black):
    section, field = disc(side, side // 3, (side // 3, side // 2)), disc(side, side * 4 // 10)
    light = cv2.GaussianBlur(field.astype(np.float32), (0, 0), 8)[..., None]
    pixels = photographed(on_glass(section) * light + black * (1 - light), (0.95, 0.95, 0.9))
    tissue, surround = found(pixels), ~disc(side, side * 4 // 10 + 24)
    assert not tissue.mask[surround[8::16, 8::16]].any()
    assert side < 1024 or tissue.area_mm2 == pytest.approx((section & field).sum() / PX_PER_MM2, rel=0.08)
    assert largest_difference(convert_pixels(converter, pixels)[surround], pixels[surround]) <= 2


@pytest.mark.parametrize("colour", [(0, 0, 1), (0.1, 1, 0.2), (1, 0.1, 0.8)])
@pytest.mark.parametrize("radius", [300, 600])
def test_fluorescence_is_still_refused(colour, radius):
    glow = (242 - on_glass(disc(1400, radius))[..., 1:2].astype(np.float32)).clip(0) * colour
    with pytest.raises(GasError, match="fluorescence"):
        found(photographed(glow + 4, (1, 1, 1)))


@pytest.mark.parametrize("colour", [(110, 50, 160), (128, 20, 150), (160, 110, 200), (75, 40, 120)])
def test_violet_pen_is_not_tissue_and_keeps_its_pixels(converter, colour):
    section, pixels = disc(1400, 350, (400, 700)), on_glass(disc(1400, 350, (400, 700)))
    stroke = cv2.line(np.zeros((1400, 1400), np.float32), (1050, 200), (1200, 1200), 1, 240)
    strength = cv2.GaussianBlur(stroke, (0, 0), 6) * (1 + 0.1 * np.sin(np.arange(1400, dtype=np.float32) / 40))
    pixels = photographed(pixels * (np.float32(colour) / 242) ** strength[..., None], (1, 1, 1))
    assert found(pixels).area_mm2 == pytest.approx(section.sum() / PX_PER_MM2, rel=0.05)
    assert np.array_equal(convert_pixels(converter, pixels)[stroke > 0], pixels[stroke > 0])


@pytest.mark.parametrize("blur_px", [0.7, 5])
def test_a_lymph_node_as_violet_as_pen_is_tissue_even_out_of_focus(blur_px):
    cells, rng = np.full((512, 512, 3), (150, 95, 185), np.uint8), np.random.default_rng(0)
    for x in range(0, 512, 16):
        for y in range(0, 512, 16):
            cv2.circle(cells, (x + int(rng.integers(9)), y + int(rng.integers(9))), 6, (80, 35, 135), -1)
    node = disc(1400, 500)
    pixels = cv2.GaussianBlur(on_glass(node, cells), (0, 0), blur_px)
    assert found(pixels).area_mm2 == pytest.approx(node.sum() / PX_PER_MM2, rel=0.05)


@pytest.mark.parametrize(("cell_um", "canvas_mm"), [(60, 3), (85, 3), (130, 3), (85, 30)])
def test_fat_with_walls_of_2_um_is_tissue_but_a_scratch_is_not(cell_um, canvas_mm):
    """At 2 µm/px. The larger the slide, the coarser its overview."""
    pixels, rng = np.full((1100, canvas_mm * 500, 3), 242, np.uint8), np.random.default_rng(0)
    pixels[:500, :500] = on_glass(disc(500, 200), cv2.resize(FIELD, (128, 128), interpolation=cv2.INTER_AREA))
    corners = np.mgrid[500 : 1100 : cell_um // 2, 100 : 900 : cell_um // 2].T
    corners = (corners + rng.uniform(-0.12, 0.12, corners.shape) * cell_um).astype(np.int32)
    cv2.polylines(pixels, [line.copy() for line in (*corners, *corners.swapaxes(0, 1))], False, (225, 185, 210))
    cv2.line(pixels, (1200, 100), (1400, 1000), (200, 190, 200))
    tissue = found(pixels, 2.0)
    at = 2 / tissue.mpp
    assert tissue.mask[int(150 * at) : int(780 * at), int(550 * at) : int(980 * at)].mean() > 0.95
    assert not tissue.mask[:, int(1170 * at) :].any()


@pytest.mark.parametrize("side", [600, 1400])
@pytest.mark.parametrize(
    ("nuclei", "others", "name"),
    [
        ((1.2, 0.8, 0.2), (1.2, 0.8, 0.2), "toluidine blue"),
        (*STAIN_MATRIX[[0, 2]], "DAB"),
        (*STAIN_MATRIX[[2, 0]], "DAB"),
    ],
)
def test_another_stain_is_named(side, nuclei, others, name):
    density = DENSITY[on_glass(disc(side, side // 3))[..., 1:2]] - DENSITY[242]
    pixels = 242 * np.exp(-density * np.where(density > 1.1, nuclei, others))
    with pytest.raises(GasError, match=f"is not H&E.*{name}"):
        found(photographed(pixels, (1, 1, 1)))


def test_real_immunohistochemistry_is_named():
    with pytest.raises(GasError, match=r"is not H&E.*DAB"):
        found(skimage.data.immunohistochemistry())


def test_blue_pen_alone_is_a_blank_slide():
    with pytest.raises(GasError, match="looks blank"):
        found(np.where(disc(1400, 400)[..., None], np.uint8((30, 50, 170)), np.uint8(242)))


def test_the_bluest_real_sections_are_h_and_e(data):
    names = [
        "brain-tiles/trainB/138.jpg",
        "ffpe/atlas/hacettepe-com-case-19_8.jpg",
        "tiles/frozen/TCGA-D3-A2JB_frozen_1.jpg",
    ]
    assert all(TissueFinder()(open_slide(data / name, 0.5)).mask.all() for name in names)


@pytest.mark.parametrize(("radius_um", "canvas_mm"), [(55, 5), (90, 5), (200, 5), (200, 40)])
def test_the_area_of_small_fragments_is_true(radius_um, canvas_mm):
    where = np.zeros((1100, canvas_mm * 500), np.uint8)
    for x in range(200, 2400, 401):
        for y in (203, 599, 900):
            cv2.circle(where, (x, y), radius_um // 2, 1, -1)
    pixels = on_glass(where > 0, cv2.resize(FIELD, (128, 128), interpolation=cv2.INTER_AREA))
    assert found(pixels, 2.0).area_mm2 == pytest.approx(where.sum() * 4e-6, rel=0.08)
