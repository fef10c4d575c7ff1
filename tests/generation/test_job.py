import shutil
from pathlib import Path

import numpy as np
import openslide
import pytest
import torch

from gas_monai import api
from gas_monai.bundle import GENERATION, bundle_folder
from gas_monai.generation.conversion import Conversion
from gas_monai.runtime.weights import save_weights
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.phantom import draw_phantom, save_slide
from gas_monai.slides.reader import open_slide
from tests.samples import read_json, save_image, tissue_field, write_rows, write_tiff


def test_the_record_and_the_change_map_describe_the_conversion(gas, converter):
    phantom = draw_phantom()
    gas("convert", phantom.save(Path("a.tiff")), "-o", "out.tiff")
    record, tiles = read_json("out.tiff.json"), read_json("out.tiff.change.geojson")["features"]
    assert (record["source"], record["weights_sha256"], record["synthetic"]) == (
        "a.tiff",
        converter.weights_sha256,
        True,
    )
    assert record["blurred"] == [[phantom.blurred.x, phantom.blurred.y]] and record["tiles_flagged"] == 0
    covered = np.zeros_like(phantom.tissue)
    for tile in tiles:
        (left, top), _, (right, bottom), *_ = tile["geometry"]["coordinates"][0]
        covered[top:bottom, left:right] = True
    assert len(tiles) == record["tiles_converted"] and covered[phantom.tissue].all()


def test_a_tile_that_loses_its_nuclei_is_flagged(gas, slide, phantom, monkeypatch):
    pair = Conversion.pair

    def erasing(self, region):
        frozen, generated = pair(self, region)
        if (region.x, region.y) == (0, 0):
            generated[520:700, 520:700][phantom.nuclei[520:700, 520:700]] = (225, 150, 190)
        return frozen, generated

    monkeypatch.setattr(Conversion, "pair", erasing)
    assert "1 flagged" in gas("convert", slide, "-o", "out.tiff").out
    assert read_json("out.tiff.json")["flagged"] == [[512, 512]]


def test_a_cohort_carries_on_past_bad_slides_and_a_rerun_skips(gas, small_slide):
    Path("in").mkdir()
    shutil.copy(small_slide, "in/冰冻 #1.TIFF")
    save_image("in/tile.jpg", tissue_field())
    save_slide(Path("in/blank.tiff"), np.full((600, 600, 3), 240, np.uint8))
    Path("in/corrupt.svs").write_text("not a slide")
    arguments = "convert", "in", "--mpp", 0.5, "-o", "out"
    errors = gas(*arguments, fails="2 of 4 inputs failed").err
    assert "blank.tiff: no tissue" in errors and "corrupt.svs: cannot be opened" in errors
    assert is_synthetic(Path("out/冰冻 #1.tiff")) and is_synthetic(Path("out/tile.png"))
    assert not [path for path in Path("out").iterdir() if path.name.startswith((".", "blank", "corrupt"))]
    assert gas(*arguments, fails="2 of 4").out.count("skipped") == 2


def test_other_settings_weights_or_pixels_are_not_skipped(small_slide, converter):
    def is_skipped(**settings):
        return api.convert("a.tiff", "out", **settings)[0]["skipped"]

    shutil.copy(small_slide, "a.tiff")
    save_weights(converter.network.calibrated(torch.rand(1, 3, 32, 32)), Path("run"), GENERATION)
    assert [is_skipped(), is_skipped(), is_skipped(weights="run"), is_skipped(lossless=True), is_skipped()] == [
        False,
        True,
        False,
        False,
        False,
    ]
    draw_phantom(1100, 900, seed=2).save(Path("a.tiff"))
    assert not is_skipped()
    Path("out/a.tiff.change.png").unlink()
    assert not is_skipped()


def test_a_clash_of_names_is_refused_before_any_work(gas, small_slide):
    rows = [{"path": shutil.copy(small_slide, name)} for name in ("first.tiff", "a.tiff", "A.svs")]
    gas("convert", write_rows("m.csv", rows), "-o", "out", fails="would both be written")
    assert not Path("out").exists()


@pytest.mark.parametrize("output", ["a.tiff", ".", "link.tiff", "other.tiff"])
def test_no_slide_is_ever_overwritten(gas, small_slide, output):
    slides = [Path(shutil.copy(small_slide, name)) for name in ("a.tiff", "other.tiff")]
    Path("link.tiff").symlink_to("a.tiff")
    gas("convert", "a.tiff", "-o", output, fails="Choose another output")
    assert all(path.read_bytes() == small_slide.read_bytes() for path in slides)


@pytest.mark.parametrize("name", ["$(1+1)", "@weights", "%run", "a@b#c"])
def test_a_name_is_never_taken_for_config_code(small_slide, name):
    shutil.copy(small_slide, f"{name}.tiff")
    api.convert(f"{name}.tiff", name)
    assert Path(name, f"{name}.tiff").is_file()


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (None, "no weights there"),
        (b"junk", "damaged"),
        ({"model": {}}, "do not fit"),
        ({"head.bias": torch.zeros(12)}, "do not fit"),
    ],
)
def test_weights_that_are_missing_or_do_not_fit_are_an_error(gas, small_slide, state, cause):
    shutil.copy(bundle_folder(GENERATION) / "models/model.json", "w.json")
    if isinstance(state, bytes):
        Path("w.pt").write_bytes(state)
    elif state:
        torch.save(state, "w.pt")
    gas("convert", small_slide, "-o", "out.tiff", "--weights", "w.pt", fails=cause)
    assert not Path("out.tiff").exists()


def test_scanner_metadata_reaches_no_output(gas):
    write_tiff("a.svs", tissue_field(), None, description="Aperio Image Library\n512x512|MPP = 0.5|Patient = Secret")
    gas("case", "a.svs", "-o", "out")
    assert not any(b"Secret" in path.read_bytes() for path in Path("out").iterdir())
    assert not openslide.OpenSlide("out/a.tiff").associated_images


def test_coarse_and_dark_field_slides_are_refused(gas):
    gas("convert", write_tiff("a.tiff", tissue_field(), 4.0), "-o", "out", fails="too coarse")
    gas("convert", write_tiff("b.tiff", (255 - tissue_field()) // 4), "-o", "out", fails="fluorescence")


@pytest.mark.parametrize(
    ("name", "mpp", "tiles"),
    [
        ("TCGA-CR-7395-01A-01-TS1.svs", 1.0, (170, 200)),
        ("breast-pink-glass.jpg", 0.69, (130, 160)),
        ("CMU-1-Small-Region.svs", None, (15, 25)),
    ],
)
def test_real_slides_convert(gas, data, name, mpp, tiles):
    gas("convert", data / "slides" / name, "-o", "out.tiff", *(["--mpp", mpp] if mpp else []))
    record = read_json("out.tiff.json")
    assert (
        tiles[0] <= record["tiles_converted"] <= tiles[1]
        and record["tiles_flagged"] <= 0.05 * record["tiles_converted"]
    )
    assert float(openslide.OpenSlide("out.tiff").properties["openslide.mpp-x"]) == 0.5


def test_a_whole_section_in_a_plain_image_converts_into_a_folder(gas, data):
    gas("convert", data / "slides/breast-pink-glass.jpg", "--mpp", 0.69, "-o", "out")
    with open_slide("out/breast-pink-glass.png") as converted:
        assert (converted.width, converted.height, converted.mpp) == (12793, 13712, (0.5, 0.5))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("TCGA-CR-7395-01A-01-TS1.svs", "--mpp"),
        ("breast-pink-glass.jpg", "--mpp"),
        ("dicom/lymph-node.dcm", "too coarse"),
        ("fluorescence.ndpi", "fluorescence."),
    ],
)
def test_real_slides_are_refused_in_one_line(gas, data, name, cause):
    (line,) = gas("convert", data / "slides" / name, "-o", "out.tiff", fails=cause).err.splitlines()
    assert name in line and not list(Path().iterdir())
