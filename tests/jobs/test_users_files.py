"""Generated images that come back as inputs, slides of one name, and tables that users write or fill in."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gas_monai import api
from gas_monai.data.bags import read_bag
from gas_monai.slides.marks import generator_of, is_synthetic
from gas_monai.slides.phantom import draw_phantom
from tests.samples import PLANTED_ENCODER, read_json, read_rows, write_rows


@pytest.mark.parametrize("name", ["a.tiff", "a.ome.tif", "a.png"])
def test_a_generated_image_names_its_weights_and_is_never_converted_again(gas, small_slide, converter, name):
    gas("convert", small_slide, "-o", name)
    assert (generator_of(Path(name)), generator_of(small_slide)) == (converter.weights_sha256, "")
    gas("convert", name, "-o", "out", fails="is a generated image already")
    assert not list(Path("out").iterdir())


def test_pictures_of_a_generated_slide_are_marked_and_those_of_a_scan_are_not(gas, small_slide, classifier):
    gas("convert", small_slide, "-o", "generated.tiff")
    for command, *options in (["tile"], ["assess", "--explain"], ["classify", "--weights", classifier]):
        gas(command, small_slide, "generated.tiff", "-o", "out", *options)
    pictures = list(Path("out").glob("*.png"))
    assert len(pictures) == 18
    assert all(is_synthetic(picture) == picture.name.startswith("generated.") for picture in pictures)
    assert read_json("out/generated.prediction.json")["domain"] == "generated"


def test_the_bag_of_a_converted_file_is_that_of_converting_in_memory(small_slide):
    api.convert(small_slide, "converted", lossless=True)
    api.features(small_slide, "in-memory", encoder=PLANTED_ENCODER, convert=True)
    api.features([small_slide, "converted"], "bags", encoder=PLANTED_ENCODER)
    from_file, in_memory = (read_bag(Path(folder, "generated/small.h5")) for folder in ("bags", "in-memory"))
    assert from_file.origin == in_memory.origin
    assert np.allclose(from_file.features[0], in_memory.features[0], atol=0.05)
    assert [row["domain"] for row in read_rows("bags/bags.csv")] == ["frozen", "generated"]


def drawn(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    return draw_phantom(700, 600, seed).save(Path(path))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((command, command) for command in ("tile", "convert", "assess", "features", "classify", "case")),
        *(("convert", "case"), ("case", "convert"), ("assess", "case"), ("classify", "case"), ("tile", "features")),
    ],
)
def test_a_slide_of_the_same_name_does_not_replace_anothers_results(gas, classifier, first, second):
    options = {
        "features": ["--encoder", PLANTED_ENCODER],
        "classify": ["--weights", classifier],
        "case": ["--classifier", classifier],
    }
    gas(first, drawn("patient-1/A1.tiff", 1), "-o", "out", *options.get(first, ()))
    before = {file: file.read_bytes() for file in Path("out").iterdir()}
    gas(second, drawn("patient-2/A1.tif", 2), "-o", "out", *options.get(second, ()), fails="another file named A1.tiff")
    assert {file: file.read_bytes() for file in Path("out").iterdir()} == before


def test_a_moved_or_rescanned_slide_replaces_its_own_results(gas):
    gas("convert", drawn("a/A1.tiff", 1), "-o", "out")
    first = Path("out/A1.tiff").read_bytes()
    gas("convert", drawn("a/A1.tiff", 2), "-o", "out")
    second = Path("out/A1.tiff").read_bytes()
    shutil.copytree("a", "b")
    gas("convert", "b", "-o", "out", "--lossless")
    assert len({first, second, Path("out/A1.tiff").read_bytes()}) == 3

    gas("convert", drawn("c/A1.tiff", 1), "-o", "out", fails="delete A1.tiff.json")
    for file in Path("out").glob("A1.*"):
        file.unlink()
    gas("convert", "c", "-o", "out")
    assert Path("out/A1.tiff").read_bytes() == first


def test_what_a_user_fills_into_the_list_of_bags_stays(small_slide):
    api.features(small_slide, "bags", encoder=PLANTED_ENCODER)
    typed = {"case_id": "007", "label": "benign", "split": "test", "Notes": "ink"}
    write_rows("bags/bags.csv", [read_rows("bags/bags.csv")[0] | typed])
    for convert in (False, True):
        api.features(small_slide, "bags", encoder=PLANTED_ENCODER, convert=convert)
    rows = read_rows("bags/bags.csv")
    assert [row["features"] for row in rows] == ["small.h5", "generated/small.h5"]
    assert all(row.items() >= typed.items() for row in rows)

    manifest = write_rows("m.csv", [{"path": small_slide, "label": "malignant", "split": ""}])
    api.features(manifest, "bags", encoder=PLANTED_ENCODER)
    assert read_rows("bags/bags.csv")[0].items() >= (typed | {"label": "malignant", "split": ""}).items()


@pytest.mark.parametrize(("command", "table"), [("features", "bags"), ("assess", "scores"), ("assess", "summary")])
def test_a_users_table_of_the_same_name_is_not_replaced(gas, small_slide, command, table):
    manifest = write_rows(f"{table}.csv", [{"path": shutil.copy(small_slide, "a.tiff")}])
    gas(command, manifest, "-o", ".", fails="would be lost")
    assert read_rows(manifest) == [{"path": "a.tiff"}]


def test_patients_in_a_renamed_column_stay_and_a_broken_slide_stops_no_other(gas, small_slide):
    api.features(small_slide, "bags", encoder=PLANTED_ENCODER)
    write_rows("bags/bags.csv", [{"Patient ID": "P7", "features": "small.h5"}])
    Path("broken.svs").write_bytes(b"II*\0\xff\xff\xff\x7f")
    gas("features", "broken.svs", small_slide, "-o", "bags", "--encoder", PLANTED_ENCODER, "--convert", fails="1 of 2")
    assert [row["case_id"] for row in read_rows("bags/bags.csv")] == ["P7", "P7"]
