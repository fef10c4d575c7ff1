import numpy as np
import pytest
import tifffile

from gas_monai import api
from gas_monai.errors import GasError, MissingScaleError
from gas_monai.geometry import Region
from gas_monai.slides.reader import SlideReader, open_slide
from gas_monai.slides.roi import read_roi
from gas_monai.slides.tiling import Tiler
from tests.samples import read_json, write_roi, write_rows, write_tiff
from tests.tiffs import section, write_sparse

PIXELS = section()


def test_force_mpp_overrules_the_header_and_mpp_does_not(gas):
    write_tiff("a.tiff", PIXELS, 1.27)
    assert "--force-mpp" in gas("convert", "a.tiff", "-o", "out", "--mpp", 0.5).err
    assert read_json("out/a.tiff.json")["size"] == [1524, 1270]
    assert "skipped" not in gas("convert", "a.tiff", "-o", "out", "--force-mpp", 0.5).out
    assert read_json("out/a.tiff.json")["size"] == [600, 500]
    gas("tile", "a.tiff", "-o", "out", "--force-mpp", 0, fails="--force-mpp must be a number above 0")


def test_python_and_a_manifest_can_force_a_scale():
    write_tiff("a.tiff", PIXELS, 1.27)
    assert api.convert_image("a.tiff", force_mpp=0.5).shape == PIXELS.shape
    by_column = api.tile(write_rows("forced.csv", [{"path": "a.tiff", "force_mpp": 0.5}]), "one")
    over_column = api.tile(write_rows("given.csv", [{"path": "a.tiff", "mpp": 1}]), "two", force_mpp=0.5)
    assert by_column[0]["tissue_mm2"] == over_column[0]["tissue_mm2"] < 0.08


@pytest.mark.parametrize("description", [None, "Aperio Image Library\n|MPP = 0.05"])
def test_a_scale_finer_than_light_resolves_is_doubted(description):
    write_tiff("a.tiff", PIXELS, 0.05, description=description)
    with pytest.raises(MissingScaleError, match=r"0\.05 µm/px is finer"):
        open_slide("a.tiff")
    assert open_slide("a.tiff", 0.5).bounds() == open_slide("a.tiff", force_mpp=0.5).bounds() == Region(0, 0, 600, 500)


def test_a_scale_that_is_too_coarse_names_the_way_to_overrule_it():
    with pytest.raises(GasError, match=r"too coarse.*--force-mpp"):
        open_slide(write_tiff("a.tiff", PIXELS, 5.0)).grid()


@pytest.mark.parametrize(("unit", "size"), [("micron", 0.5), ("um", 0.5), ("µm", 0.5), ("nm", 500), ("mm", 5e-4)])
def test_imagejs_units(unit, size):
    tifffile.imwrite("a.tif", PIXELS, imagej=True, resolution=(1 / size, 1 / size), metadata={"unit": unit})
    assert open_slide("a.tif").mpp == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize(("unit", "size"), [("µm", 0.5), ("nm", 500), ("mm", 5e-4), ("m", 5e-7), ("pixel", 1)])
def test_the_units_of_ome(unit, size):
    scale = {f"PhysicalSize{axis}{end}": value for axis in "XY" for end, value in (("", size), ("Unit", unit))}
    tifffile.imwrite("a.ome.tif", PIXELS, metadata=scale)
    assert open_slide("a.ome.tif", 0.7).mpp == pytest.approx((0.7, 0.7) if unit == "pixel" else (0.5, 0.5))


@pytest.mark.parametrize("use_cucim", [True, False])
@pytest.mark.parametrize("description", [None, "Aperio Image Library\n|MPP = 0.125"])
def test_an_80x_slide_of_odd_width_is_read_from_its_levels_without_seams(description, use_cucim):
    pixels = section(2803, 2401)
    with SlideReader(use_cucim)(write_tiff("a.tiff", pixels, 0.125, (1, 4, 16), description)) as slide:
        levels, read = set(), slide.backend.read
        slide.backend.read = lambda level, region: levels.add(level) or read(level, region)
        whole, part = slide.read(slide.bounds()), Region(333, 217, 300, 350)
        assert np.array_equal(slide.read(part), whole[part.within(slide.bounds())]) and levels == {1}
    assert np.abs(whole[:600, :700] - pixels[:2400, :2800].reshape(600, 4, 700, 4, 3).mean((1, 3))).mean() < 1.5


def test_qupaths_coordinates_start_at_the_scanned_area():
    with open_slide(write_sparse("a.tiff", section(1024, 1024))) as slide:
        assert slide.grid().to_qupath([(1024, 512), (1500, 600)]) == [[0, 0], [476, 88]]
        roi = read_roi(write_roi("a.geojson", [(200, 200), (400, 200), (400, 400), (200, 400)]))
        assert Tiler(roi=roi)(slide).regions == [Region(1024, 512, 512, 512)]
