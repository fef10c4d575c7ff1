import numpy as np
import pytest
import tifffile

from gas_monai.geometry import Region
from gas_monai.slides.reader import open_slide
from gas_monai.slides.resample import shrink
from tests.samples import read_all, read_json
from tests.tiffs import section

FIRST, SECOND = section(1200, 800), 255 - (255 - section(600, 400, seed=1)[:, ::-1]) // 2


def write_images(name, *images):
    """Each is its pixels, its µm/px and its name, as far as known."""
    with tifffile.TiffWriter(name) as tiff:
        for pixels, mpp, title in images:
            facts = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp, "Name": title}
            metadata = {key: value for key, value in facts.items() if value} if ".ome" in name else None
            tiff.write(pixels, tile=(256, 256), compression="zlib", photometric="rgb", metadata=metadata)
    return name


@pytest.mark.parametrize("second", [SECOND, FIRST[:, ::-1]], ids=["half as large", "as large"])
def test_both_scenes_are_read_at_full_resolution_and_the_user_is_told(second, caplog):
    with open_slide(write_images("a.ome.tif", (FIRST, 0.5, ""), (second, 0.5, ""))) as slide:
        assert np.array_equal(slide.read(Region(0, 0, 1200, 800)), FIRST)
        corner = (2048, 0) if slide.width > 2048 else (0, 2048)
        place = Region(*corner, second.shape[1], second.shape[0])
        assert np.array_equal(slide.read(place), second)
        assert np.array_equal(slide.read(place.scaled(0.25, 0.25), 2.0), shrink(second, 4))
    assert f"holds 2 scenes, which are read as one slide, with their corners at (0, 0), {corner}" in caplog.text


def test_pages_of_a_plain_tiff_are_scenes_too():
    with open_slide(write_images("a.tif", (FIRST, 0, ""), (FIRST[::-1], 0, "")), 0.5) as slide:
        assert "2 scenes" in slide.backend.notes[0] and slide.width * slide.height > 2 * 1200 * 800


def test_scenes_at_20x_and_40x_come_out_at_one_scale():
    doubled = SECOND.repeat(2, 0).repeat(2, 1)
    with open_slide(write_images("a.ome.tif", (FIRST[:700], 0.5, ""), (doubled, 0.25, ""))) as slide:
        assert np.array_equal(slide.read(Region(0, 1024, 600, 400)), SECOND)
        assert np.abs(slide.read(Region(0, 0, 1200, 700)).astype(int) - FIRST[:700]).mean() < 0.5


@pytest.mark.parametrize(
    ("mpp", "name", "is_told"),
    [(0.5, "macro image", False), (3.5, "", True), (None, "", True), (1.7, "Overview", False)],
)
def test_an_overview_is_never_taken_for_the_scan_though_it_comes_first(mpp, name, is_told, caplog):
    path = write_images("a.ome.tif", (section(900, 300), mpp, name), (FIRST, 0.5, "macrophages"))
    assert np.array_equal(read_all(path), FIRST)
    assert ("left out" in caplog.text) == is_told


def test_a_scan_whose_own_name_says_overview_is_kept():
    assert np.array_equal(read_all(write_images("a.ome.tif", (FIRST, 0.5, "overview 20x"), (SECOND, None, ""))), FIRST)


def test_an_overview_larger_than_the_scan_is_left_out():
    assert np.array_equal(read_all(write_images("a.ome.tif", (FIRST, 3.5, ""), (SECOND, 0.5, ""))), SECOND)


@pytest.mark.parametrize("mpp", [None, 0.5, 2.0])
def test_levels_stored_as_images_of_their_own_are_not_scenes(mpp):
    with open_slide(write_images("a.ome.tif", (FIRST, 0.5, ""), (shrink(FIRST, 4), mpp, ""))) as slide:
        assert slide.backend.level_sizes == [(1200, 800), (300, 200)] and not slide.backend.notes


def test_bio_formats_plain_tiff_has_its_label_under_imagejs_header():
    with tifffile.TiffWriter("a.tif") as tiff:
        for pixels in (FIRST, section(200, 300)):
            tiff.write(pixels, description="ImageJ=\nhyperstack=true\nimages=3\nchannels=3", metadata=None)
    assert np.array_equal(read_all("a.tif", 0.5), FIRST)


def test_the_middle_of_a_focal_stack_is_read_and_the_user_is_told(caplog):
    tifffile.imwrite("a.ome.tif", np.stack([SECOND // 2, SECOND, SECOND // 3]), metadata={"axes": "ZYXS"})
    assert np.array_equal(read_all("a.ome.tif", 0.5), SECOND) and "3 focal planes; only number 2" in caplog.text


def test_every_scene_is_converted(gas):
    mirrored = FIRST[:, ::-1]
    gas("convert", write_images("a.ome.tif", (FIRST, 0.5, ""), (mirrored, 0.5, "")), "-o", "a.tiff", "--lossless")
    assert read_json("a.tiff.json")["tissue_mm2"] == pytest.approx(2 * 0.375 * 0.3, rel=0.03)
    changed = np.abs(read_all("a.tiff").astype(int) - read_all("a.ome.tif")).max(2) > 5
    assert changed[:800, :1200].mean() > 0.2 and changed[-800:, -1200:].mean() > 0.2
