"""Every ordinary file reads as it was written, or is refused by its true cause."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.backends.isolated import isolating
from gas_monai.slides.reader import SlideReader, is_plain_image, open_slide
from gas_monai.slides.resample import shrink
from tests.samples import needs_cucim, read_all, save_image
from tests.tiffs import LOSSLESS, LOSSY, Layout, section

PIXELS = section()
LAYOUTS = st.builds(
    Layout,
    st.sampled_from(["tags", "ome", "aperio", "imagej"]),
    st.sampled_from(["interleaved", "interleaved", "planar", "pages", "alpha"]),
    st.sampled_from(LOSSLESS + LOSSY),
    st.sampled_from([(256, 256), (240, 240), (128, 384), (16, 16), (1024, 1024), None]),
    st.sampled_from(["", "pages", "unmarked pages", "subifds"]),
    st.sampled_from([8, 8, 8, 10, 12, 14, 16]),
    st.sampled_from("<>"),
    st.booleans(),
    st.booleans(),
).filter(lambda layout: layout.is_possible)


def error(read, written):
    assert read.shape == written.shape
    return np.abs(read.astype(int) - written).mean()


def check(layout, width, height, suffix):
    pixels, allowed = section(width, height), 2 if layout.codec in LOSSY else 0
    with tempfile.TemporaryDirectory() as folder, isolating():  # so that a crash fails this test alone
        path = layout.write(Path(folder, "a" + suffix), pixels)
        with open_slide(path) as slide:
            assert slide.mpp == pytest.approx((0.5, 0.5)) and not slide.backend.notes
            assert len(slide.backend.level_sizes) == (3 if layout.pyramid else 1)
            assert is_plain_image(path) == (not layout.tile)
            assert error(slide.read(slide.bounds()), pixels) <= allowed
            if layout.pyramid:
                part = Region(3, 5, width // 4 - 4, height // 4 - 6)
                read, written = slide.read(part, 2.0), shrink(pixels, 4)[part.within(slide.bounds(2.0))]
                assert error(read, written) <= (4 if allowed or slide.backend.name == "openslide" else 0)
            return slide.backend.name


@settings(max_examples=250)
@given(LAYOUTS, st.integers(130, 560), st.integers(130, 400), st.sampled_from([".tif", ".svs", ".ome.tif", ".btf"]))
@example(Layout(codec="zlib predictor"), 600, 500, ".tif")
@example(Layout("aperio", codec="zlib predictor"), 600, 500, ".svs")
@example(Layout("ome", codec="jpeg mistagged"), 600, 500, ".ome.tif")
@example(Layout("aperio", codec="jpeg mistagged"), 600, 500, ".svs")
@example(Layout("ome", "planar", "j2k 33003"), 600, 500, ".ome.tif")
@example(Layout("ome", "pages", pyramid="subifds"), 600, 500, ".ome.tif")
@example(Layout("ome", codec="jpeg", label=True), 600, 500, ".ome.tif")
@example(Layout("ome", byteorder=">"), 600, 500, ".ome.tif")
@example(Layout("imagej", codec="none", tile=None), 600, 500, ".tif")
@example(Layout(bits=12), 600, 500, ".tif")
def test_any_layout_reads_as_written(layout, width, height, suffix):
    assume(layout.tile != (1024, 1024) or not layout.codec.startswith(("j2k", "jpeg2")))  # slow to write
    check(layout, width, height, suffix)


@pytest.mark.parametrize("header", ["tags", "aperio"])
@pytest.mark.parametrize("codec", ["jpeg", "jpeg 4:4:4", "zlib"])
@pytest.mark.parametrize("side", [16, 240, 512])
@needs_cucim
def test_cucim_reads_what_it_is_given(header, codec, side):
    assert check(Layout(header, codec=codec, tile=(side, side), pyramid="pages"), 601, 403, ".tif") == "cucim"


@needs_cucim
def test_cucim_opens_a_slide_in_a_program_that_has_loaded_torch():
    Layout("aperio", codec="jpeg", tile=(256, 256), pyramid="pages").write("a.svs", PIXELS)
    program = "import torch, gas_monai.slides.reader as reader; print(reader.open_slide('a.svs').backend.name)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120).strip() == "cucim"


@pytest.mark.parametrize("use_cucim", [True, False])
@pytest.mark.parametrize("codec", [33003, 33005])
def test_aperios_jpeg_2000(codec, use_cucim):
    stored = cv2.cvtColor(PIXELS, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]] if codec == 33003 else PIXELS
    options = {"compressionargs": {"codecformat": "j2k", "mct": codec == 33005}, "metadata": None}
    tifffile.imwrite("a.svs", stored, tile=(240, 240), compression=codec, description="Aperio |MPP = 0.5", **options)
    with SlideReader(use_cucim)(Path("a.svs")) as slide:
        assert slide.backend.name != "tifffile" and error(slide.read(slide.bounds()), PIXELS) < 0.5


@pytest.mark.skipif(not shutil.which("vips"), reason="libvips' command is not installed")
@pytest.mark.parametrize(
    "options",
    [
        *(f"--tile --pyramid --compression {codec}" for codec in ("deflate", "lzw", "jpeg", "webp", "zstd", "jp2k")),
        "--tile --pyramid --subifd --compression jpeg --Q 95",
        "--compression jpeg",
    ],
)
def test_what_libvips_writes(options):
    source, scale = save_image("a.png", PIXELS), ["--xres", "2000", "--yres", "2000"]
    subprocess.run(["vips", "tiffsave", source, "a.tif", *options.split(), *scale], check=True)
    with open_slide("a.tif") as slide:
        assert error(slide.read(slide.bounds()), PIXELS) < 2.5
        assert error(slide.read(slide.bounds(2.0), 2.0), shrink(PIXELS, 4)) < 4


@pytest.mark.parametrize("codec", [33003, 33004, "zlib"])
def test_luma_and_chroma_that_the_codec_leaves_become_rgb(codec):
    stored = cv2.cvtColor(PIXELS, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    model = {"photometric": "ycbcr", "subsampling": (1, 1)} if codec == "zlib" else {"photometric": "rgb"}
    tifffile.imwrite("a.tif", stored, tile=(256, 256), compression=codec, **model)
    assert error(read_all("a.tif", 0.5), PIXELS) < 0.5


@pytest.mark.parametrize("mode", ["P", "CMYK", "RGBA"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_other_colour_models_read_as_pillow_shows_them(mode, compression):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save("a.tif", compression=compression)
    assert error(read_all("a.tif", 0.5), np.asarray(image.convert("RGB"))) == 0


@pytest.mark.parametrize("white", [1, 255])
def test_floats_are_scaled(white):
    tifffile.imwrite("a.tif", (PIXELS / 255 * white).astype(np.float32), photometric="rgb")
    assert error(read_all("a.tif", 0.5), PIXELS) == 0


@pytest.mark.parametrize("factor", [16, 257])
def test_a_png_of_12_or_16_bits_is_scaled(factor):
    Path("a.png").write_bytes(imagecodecs.png_encode(PIXELS.astype(np.uint16) * factor))
    assert error(read_all("a.png", 0.5), PIXELS) == 0


@pytest.mark.parametrize("name", ["a.bmp", "a.webp"])
def test_other_formats_of_cameras(name):
    assert error(read_all(save_image(name, PIXELS, lossless=True), 0.5), PIXELS) == 0


@pytest.mark.parametrize(
    "channels", [{"Name": ["Blue", "Green", "Red"]}, {"Color": [0x0000FFFF, 0x00FF00FF, 0xFF0000FF - 2**32]}]
)
def test_channels_are_ordered_by_their_names_or_colours(channels):
    stored = np.moveaxis(PIXELS[..., ::-1], 2, 0)
    tifffile.imwrite("a.ome.tif", stored, photometric="minisblack", metadata={"axes": "CYX", "Channel": channels})
    assert error(read_all("a.ome.tif", 0.5), PIXELS) == 0


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "shift_jis", "gbk", "cp1251"])
@pytest.mark.parametrize("header", ["ome", "aperio"])
def test_a_header_in_any_encoding_gives_its_scale(header, encoding):
    path = Layout(header, codec="jpeg").write("a.tif", PIXELS)
    name = {"latin-1": "Müller", "cp1251": "Срез ђ"}.get(encoding, "切片、")
    unit = "μm" if encoding in ("shift_jis", "gbk") else "µm"
    with tifffile.TiffFile(path, mode="r+") as tiff:
        text = tiff.pages.first.description.replace("Image0", name).replace("|App", f"|User = {name}|App")
        text = text.replace(" PhysicalSizeX=", f' PhysicalSizeXUnit="{unit}" PhysicalSizeX=')
        tiff.pages.first.tags["ImageDescription"].overwrite(text.encode(encoding))
    assert error(read_all(path), PIXELS) < 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "tiled.tif"])
def test_an_image_reads_as_its_orientation_displays_it(name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(Image.open(save_image("shown.png", PIXELS, exif=exif))))
    if name.endswith("tif"):
        tile = (256, 256) if "tiled" in name else None
        tifffile.imwrite(name, PIXELS, tile=tile, compression="zlib", extratags=[(274, "H", 1, orientation)])
    else:
        save_image(name, PIXELS, exif=exif, quality=97)
    part = Region(70, 40, 300, 410)
    for source in (name, *([] if "tiled" in name else [Image.open(name)])):
        with open_slide(source, 0.5) as slide:
            assert (slide.height, slide.width) == expected.shape[:2]
            assert error(slide.read(part), expected[part.within(slide.bounds())]) < 1.5


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (PIXELS[..., 0], {}, "greyscale"),
        (PIXELS[..., 0], {"tile": (256, 256)}, "greyscale"),
        (np.zeros((2, 300, 300), np.uint16), {"metadata": {"axes": "CYX"}}, "2 channels, as in fluorescence"),
        (np.zeros((7, 300, 300), np.uint16), {"metadata": {"axes": "CYX"}}, "7 channels, as in fluorescence"),
        (PIXELS, {"photometric": "cielab"}, "colour model CIELAB"),
    ],
)
def test_what_is_not_rgb_is_refused_by_its_cause(stored, options, cause):
    tifffile.imwrite("a.tif", stored, ome="metadata" in options, **options)
    with pytest.raises(GasError, match=f"a.tif: .*{cause}"):
        open_slide("a.tif", 0.5)


def test_an_unknown_compression_is_named():
    with tifffile.TiffFile(Layout().write("a.tif", PIXELS), mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(32809)
    with pytest.raises(GasError, match="compression THUNDERSCAN is not supported"):
        open_slide("a.tif")


@pytest.mark.parametrize("layout", [Layout(), Layout(tile=None), Layout(codec="jpeg", byteorder=">")])
def test_half_a_file_is_refused(layout):
    path = layout.write("a.tif", PIXELS)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(GasError, match="cut short"):
        open_slide(path)
