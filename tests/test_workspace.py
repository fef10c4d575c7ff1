"""An edited workspace changes what every interface does, and what it records."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import gas_monai
from gas_monai import api
from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT, Bundle
from gas_monai.cli.arguments import build_parser
from gas_monai.data.bags import read_bag
from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.marks import generator_of
from tests.samples import (
    PLANTED_ENCODER,
    edit,
    largest_difference,
    paint_green,
    read_all,
    read_json,
    read_rows,
    tissue_field,
)

DARKER = {"_target_": "ShiftIntensityd", "keys": "image", "offset": -0.4}


def test_every_command_takes_a_workspace():
    (commands,) = (action.choices for action in build_parser()._actions if action.choices)
    assert all("--bundles DIR" in parser.format_help() for parser in commands.values())


def test_an_edit_takes_effect_and_is_never_skipped_nor_is_its_undoing(gas, work, small_slide):
    def convert(*options):
        is_skipped = "skipped" in gas("convert", small_slide, "-o", "out.tiff", "--lossless", *options).out
        return is_skipped, read_all("out.tiff")

    _, shipped = convert()
    assert convert("--bundles", work)[0]
    edit(work, GENERATION, "inference.json", {"+preprocessing#transforms": [DARKER]})
    is_skipped, darker = convert("--bundles", work)
    record = read_json("out.tiff.json")
    assert not is_skipped and darker.mean() < shipped.mean() - 5 and convert("--bundles", work)[0]
    assert generator_of(Path("out.tiff")) == f"{record['weights_sha256']}+{record['edits']}"
    assert np.array_equal(gas_monai.convert_image(small_slide, bundles=work), darker)
    assert np.array_equal(convert()[1], shipped)


def test_monais_sliding_window_can_be_the_inferer_and_a_blur_leaves_no_seam(work):
    image = np.tile(tissue_field(256), (1, 5, 1))
    shipped = gas_monai.convert_image(image, 0.5, precision="float32")
    window = {"_target_": "SlidingWindowInferer", "roi_size": [256, 256], "overlap": 0.5, "mode": "gaussian"}
    windowed = gas_monai.convert_image(image, 0.5, precision="float32", inferer=window)
    assert 0 < cv2.absdiff(windowed, shipped).mean() < 2

    blur = {"_target_": "GaussianSmoothd", "keys": "pred", "sigma": 3}
    edit(work, GENERATION, "inference.json", {"postprocessing#transforms": [blur], "margin_px": 13})
    conversion = api.load_converter(bundles=work, precision="float32").open(gas_monai.open_slide(image, 0.5))
    tiled = conversion.read(conversion.bounds)
    assert largest_difference(tiled, conversion.pair(conversion.bounds)[1]) <= 1 and tiled.std() < shipped.std()

    edit(
        work,
        GENERATION,
        "inference.json",
        {"postprocessing#transforms": [{"_target_": "Resized", "keys": "pred", "spatial_size": [9, 9]}]},
    )
    with pytest.raises(GasError, match="must keep an image's size"):
        gas_monai.convert_image(image, 0.5, bundles=work)


def test_bags_record_an_edit_and_a_classifier_of_other_bags_refuses_them(gas, work, planted, classifier):
    slide, options = planted[0] / "frozen-1.tiff", ["--encoder", PLANTED_ENCODER, "--convert", "--bundles", work]
    shipped = read_bag(planted[0] / "bags/generated/frozen-1.h5")
    edit(work, SUPPORT, "features.json", {"+preprocessing#transforms": [DARKER]})
    gas("features", slide, "-o", "bags", *options)
    edited = read_bag(Path("bags/generated/frozen-1.h5"))
    assert edited.origin.keys() - shipped.origin.keys() == {"edits"} and not np.allclose(
        edited.features, shipped.features
    )
    for source, more in (("bags/generated/frozen-1.h5", []), (slide, ["--bundles", work])):
        gas("classify", source, "-o", "out", "--weights", classifier, *more, fails="pipeline of its features is edit")


def test_a_workspaces_own_classifier_is_used_unasked(gas, work, planted, classifier):
    arguments = [planted[0] / "frozen-1.tiff", "--bundles", work, "-o"]
    gas("classify", *arguments, "out", fails="No diagnostic weights")
    gas("case", *arguments, "case", "--encoder", PLANTED_ENCODER, fails="Name one with --classifier")
    shutil.copytree(classifier / "fold-0", work / SUPPORT / "models", dirs_exist_ok=True)
    (work / SUPPORT / "configs/datalist.json").write_text("[]")
    gas("classify", *arguments, "out")
    gas("case", *arguments, "case")
    assert read_json("case/frozen-1.case.json")["prediction"]["probabilities"] == pytest.approx(
        read_json("out/frozen-1.prediction.json")["probabilities"], abs=0.02
    )


def test_a_bundle_finds_its_siblings_beside_itself_or_not_at_all(work, planted):
    def features():
        config = work / SUPPORT / "configs/features.json"
        settings = {"dataset_dir": planted[0] / "frozen-1.tiff", "encoder": PLANTED_ENCODER, "convert": True}
        return Bundle(SUPPORT, [config], **settings).run()[0]

    paint_green(work)
    assert features()["generator"] == api.load_converter(bundles=work).name != api.load_converter().name
    shutil.rmtree(work / GENERATION)
    with pytest.raises(GasError, match="has no bundle gas_generation"):
        features()


def test_tile_follows_the_workspace(gas, work, small_slide):
    assert api.tile(small_slide, "out")[0]["tiles"]["kept"] > 0
    edit(work, GENERATION, "inference.json", {"tile_filter#min_laplacian_variance": 1e6, "reader#use_cucim": False})
    assert "0 kept" in gas("tile", small_slide, "-o", "out", "--bundles", work).out
    assert (
        api.load_converter(bundles=work).open(gas_monai.open_slide(small_slide)).tiling.slide.backend.name == "tifffile"
    )


def test_a_case_gives_each_bundle_its_own_grid_and_steps(gas, work, small_slide):
    edit(
        work,
        ASSESSMENT,
        "inference.json",
        {"tiler#tile_px": 300, "tiler#mpp": 1.0, "+preprocessing#transforms": [DARKER]},
    )
    edit(work, GENERATION, "inference.json", {"+preprocessing#transforms": [DARKER]})
    gas("case", small_slide, "-o", "case", "--bundles", work, "--lossless", "--precision", "float32")
    gas("assess", small_slide, "-o", "frozen", "--bundles", work, "--precision", "float32")
    gas("assess", "case/small.tiff", "-o", "generated", "--bundles", work, "--precision", "float32")
    assert read_all("case/small.tiff").mean() < read_all(small_slide).mean() - 5
    for side in ("frozen", "generated"):
        together, apart = (
            {(row["x"], row["y"]): float(row["staining"]) for row in read_rows(path)}
            for path in (f"case/small.scores-{side}.csv", f"{side}/scores.csv")
        )
        assert ("600", "0") in together and all(
            together[place] == pytest.approx(apart[place], abs=0.02) for place in together
        )
    assert read_json("case/small.case.json")["other_edits"] == {
        "Quality": read_json("frozen/small.quality.json")["edits"]
    }


def test_features_on_a_grid_that_does_not_divide_a_block(work, converter):
    edit(work, SUPPORT, "features.json", {"tiler#tile_px": 448})
    image, settings = np.tile(tissue_field(448), (1, 3, 1)), {"encoder": PLANTED_ENCODER, "precision": "float32"}
    in_memory = gas_monai.image_features(image, 0.5, bundles=work, convert=True, **settings)
    converted = gas_monai.image_features(
        gas_monai.convert_image(image, 0.5, precision="float32"), 0.5, bundles=work, **settings
    )
    assert in_memory.coords.tolist() == [[0, 0], [448, 0], [896, 0]]
    assert np.allclose(in_memory.features, converted.features, atol=0.01)


def test_a_bundle_may_hold_code_of_its_own_and_lie_in_any_folder(gas, work, monkeypatch):
    monkeypatch.syspath_prepend(".")  # so that the path is restored
    (work / GENERATION / "scripts").mkdir()
    (work / GENERATION / "scripts/own.py").write_text("def black(item):\n    return {'pred': item['pred'] * 0}\n")
    own = {"_target_": "scripts.own.black", "_mode_": "callable"}
    edit(work, GENERATION, "inference.json", {"+postprocessing#transforms": [own]})
    gas("init", "@a#b", "--bundles", work)
    conversion = api.load_converter(bundles="@a#b").open(gas_monai.open_slide(tissue_field(128), 0.5))
    assert not conversion.read(Region(0, 0, 128, 128)).any()
