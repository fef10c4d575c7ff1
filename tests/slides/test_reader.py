import shutil
import types
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.backends import choice
from gas_monai.slides.reader import open_slide, slide_from_pixels
from tests.samples import largest_difference, needs_cucim, read_all, save_image, write_tiff

NOISE = np.random.default_rng(0).integers(0, 255, (700, 900, 3), np.uint8)


@pytest.fixture(params=[pytest.param("cucim", marks=needs_cucim), "tifffile", "openslide"])
def backend(request, monkeypatch):
    if request.param != "cucim":
        monkeypatch.setattr(choice, "cucim_reads", lambda *_: False)
    return request.param


def write_for(backend, pixels, mpp=0.5, downsamples=(1,), **options):
    """OpenSlide is given vendors' formats alone."""
    description = f"Aperio Image Library\n|MPP = {mpp}" if backend == "openslide" else None
    return write_tiff("s.tiff", pixels, mpp, downsamples, description, **options)


@pytest.mark.parametrize("mpp", [0.5, 1.0, 4.0])
def test_a_40x_scan_with_an_uneven_downsample_does_not_drift(backend, mpp):
    pixels = np.full((1039, 16_015, 3), 240, np.uint8)
    spots = [608, 8000, 15_808]
    for x in spots:
        cv2.circle(pixels, (x, 512), 100, (40, 40, 40), -1)
    with open_slide(write_for(backend, pixels, 0.2527, (1, 4, 16))) as slide:
        assert slide.backend.name == backend
        darkness = np.maximum(235.0 - slide.read(slide.bounds(mpp), mpp)[:-2, :, 0], 0).sum(0)
    for x in spots:
        expected = (x + 0.5) * 0.2527 / mpp - 0.5
        near = np.arange(int(expected - 40 / mpp), int(expected + 40 / mpp))
        assert np.average(near, weights=darkness[near]) == pytest.approx(
            expected, abs=0.25 if backend == "openslide" else 0.15
        )


@given(
    st.sampled_from([0.25, 0.2527, 0.33, 0.499, 0.5, 0.69, 1.0]),
    st.integers(-20, 300),
    st.integers(-20, 300),
    st.integers(1, 200),
)
def test_a_pixel_does_not_depend_on_the_region_asked_for(mpp, x, y, side):
    slide, part, whole = slide_from_pixels(NOISE, mpp), Region(x, y, side, side), Region(-20, -20, 520, 520)
    assert np.array_equal(slide.read(part), slide.read(whole)[part.within(whole)])


def test_backends_agree_and_pad_with_white(backend):
    with open_slide(write_for(backend, NOISE, 0.25, (1, 2))) as slide:
        assert slide.mpp == pytest.approx((0.25, 0.25))
        assert np.array_equal(slide.read(Region(301, 207, 300, 300), 0.25), NOISE[207:507, 301:601])
        halved = slide.read(Region(101, 51, 512, 512))
    assert np.array_equal(halved[:299, :349], cv2.resize(NOISE, (450, 350), interpolation=cv2.INTER_AREA)[51:, 101:])
    assert (halved[299:] == 255).all() and (halved[:, 349:] == 255).all()


def test_unscanned_tiles_are_white():
    tiles = iter([NOISE[:256, :256], None, NOISE[:256, :256], NOISE[:256, :256]])
    tifffile.imwrite("s.tiff", tiles, shape=(512, 512, 3), dtype=np.uint8, tile=(256, 256), compression="zlib")
    pixels = read_all("s.tiff", 0.5)
    assert (pixels[:256, 256:] == 255).all() and np.array_equal(pixels[:256, :256], NOISE[:256, :256])


def test_backends_agree_on_a_real_slide(data, monkeypatch):
    files = [data / "slides/CMU-1-Small-Region.svs", data / "slides/TCGA-CR-7395-01A-01-TS1.svs"]

    def read():
        return [open_slide(file, 0.5).read(Region(900, 1100, 600, 600)) for file in files]

    first = read()
    monkeypatch.setattr(choice, "cucim_reads", lambda *_: False)
    assert max(map(largest_difference, first, read())) <= 2


@pytest.mark.parametrize("name", ["none.tiff", "72dpi.tiff", "72dpi.jpg", "none.png"])
def test_a_missing_scale_is_never_guessed(name):
    if name.endswith("tiff"):
        write_tiff(name, NOISE, 352.8 if "dpi" in name else None)
    else:
        save_image(name, NOISE, **({"dpi": (72, 72)} if "dpi" in name else {}))
    with pytest.raises(GasError, match=f"{name}.*--mpp"):
        open_slide(name)
    assert open_slide(name, 1.0).bounds() == Region(0, 0, 1800, 1400)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_plain_images_are_read_with_transparency_as_white(name):
    alpha = np.full((700, 900, 1), 255, np.uint8)
    alpha[:10] = 0
    pixels = read_all(save_image(name, np.dstack([NOISE, alpha])), 0.5)
    assert (pixels[:10] == 255).all() and np.array_equal(pixels[10:], NOISE[10:])


def test_odd_names_open():
    Path("切片 #1").mkdir()
    write_tiff("s.tiff", NOISE, None, description="Aperio Image Library\n900x700|MPP = 0.5")
    for name in ("切片 #1/冰冻 a.SVS", "切片 #1/冰冻 a.svs"):
        assert np.array_equal(read_all(shutil.copy("s.tiff", name)), NOISE)


def test_a_philips_tiff_gets_its_scale_from_its_xml():
    spacing = '<Attribute Name="DICOM_PIXEL_SPACING" PMSVR="IDoubleArray">"0.00025" "0.00025"</Attribute>'

    def array(name, kind, content):
        item = f'<DataObject ObjectType="{kind}">{content}</DataObject>'
        return f'<Attribute Name="{name}"><Array>{item}</Array></Attribute>'

    level = array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacing)
    image = f'<Attribute Name="PIM_DP_IMAGE_TYPE" PMSVR="IString">WSI</Attribute>{spacing}{level}'
    images = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", image)
    xml = f'<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">{images}</DataObject>'
    tifffile.imwrite("p.tiff", NOISE, tile=(256, 256), software="Philips DP v1.0", description=xml, metadata=None)
    with open_slide("p.tiff") as slide:
        assert (slide.backend.name, slide.mpp) == ("openslide", pytest.approx((0.25, 0.25)))


def test_isyntax_is_addressed_in_the_pixels_of_its_level(monkeypatch):
    """No real file was to be had, so a stand-in follows pyisyntax's documented interface."""
    levels = [np.dstack([level, np.full(level.shape[:2], 255, np.uint8)]) for level in (NOISE, NOISE[::2, ::2])]
    opened = types.SimpleNamespace(
        level_dimensions=[(900, 700), (450, 350)],
        mpp_x=0.25,
        mpp_y=0.25,
        close=lambda: None,
        read_region=lambda x, y, width, height, level: levels[level][y : y + height, x : x + width].copy(),
    )
    from gas_monai.slides.backends import isyntax

    monkeypatch.setattr(isyntax, "ISyntax", types.SimpleNamespace(open=lambda _: opened))
    Path("a.iSyntax").touch()
    assert np.array_equal(open_slide("a.iSyntax").read(Region(100, 50, 64, 64)), NOISE[100:228:2, 200:328:2])
    opened.mpp_x = opened.mpp_y = 1.0  # what the library says where the header is silent
    with pytest.raises(GasError, match="--mpp"):
        open_slide("a.iSyntax")
    assert open_slide("a.iSyntax", 0.25).mpp == (0.25, 0.25)


@pytest.mark.parametrize("name", ["a.svs", "a.png", "a.dcm", "a.isyntax", "a.mrxs"])
@pytest.mark.parametrize("content", [b"", b"II*\0 is not a slide" * 50])
def test_a_corrupt_file_is_refused_by_name(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(GasError, match=f"{name}: cannot be opened"):
        open_slide(name, 0.5)


@pytest.mark.parametrize(
    ("compression", "damage"), [("jpeg", "start"), ("jpeg", "middle"), ("jpeg", "end"), ("zlib", "start")]
)
def test_a_damaged_tile_is_an_error_and_the_rest_still_reads(backend, compression, damage):
    path = write_for(backend, NOISE, compression=compression)
    with tifffile.TiffFile(path) as tiff:
        offset, length = tiff.pages[0].dataoffsets[5], tiff.pages[0].databytecounts[5]
    with path.open("r+b") as file:
        file.seek(offset + {"start": 0, "middle": length // 2, "end": length - 2000}[damage])
        file.write(np.random.default_rng(0).bytes(2000) if damage == "middle" else bytes(2000))
    with open_slide(path) as slide:
        with pytest.raises(GasError, match="damaged"):
            slide.read(Region(256, 256, 256, 256))
        assert slide.read(Region(0, 0, 256, 256)).std() > 10


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_plain_image_over_pillows_limit_opens_and_leaves_that_limit_alone(name, monkeypatch):
    Image.fromarray(NOISE).save(name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    with open_slide(name, 0.5) as opened:
        assert opened.read(Region(0, 0, 64, 64)).shape == (64, 64, 3)
    assert Image.MAX_IMAGE_PIXELS == 100_000
