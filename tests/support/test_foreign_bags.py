"""A classifier's features from a slide are made as its bags were, whichever program made those."""

import h5py
import numpy as np
import pytest
import torch

from gas_monai import api
from gas_monai.data.bags import read_bag
from gas_monai.networks.backbones import DINOV2_S, cached_weights, load_backbone
from tests.samples import PLANTED_ENCODER, read_json, tissue_field, write_rows, write_tiff
from tests.tiffs import write_sparse

TRIDENT = {"patch_size": 256, "patch_size_level0": 512, "level0_magnification": 40, "target_magnification": 20}


def write_foreign(path, step, facts, encoder=None, width=512, shift=0):
    with h5py.File(path, "w") as file:
        file["coords"] = np.argwhere(np.ones((2, 3))) * step + (1000, 37)
        file["features"] = (
            np.random.default_rng(list(str(path).encode())).normal(shift, size=(6, width)).astype(np.float32)
        )
        file["coords"].attrs.update(facts)
        file["features"].attrs.update({"encoder": encoder} if encoder else {})
    return path


def trained_on(steps, facts, encoder=None):
    rows = [
        {
            "features": write_foreign(f"{n}.h5", steps[n % len(steps)], facts, encoder, shift=n // 2 % 2),
            "label": n // 2 % 2,
        }
        for n in range(12)
    ]
    api.crossval(write_rows("bags.csv", rows), "cv", folds=2, epochs=1)
    return "cv"


def tile_sides(geojson):
    rings = (feature["geometry"]["coordinates"][0] for feature in read_json(geojson)["features"])
    return {ring[1][0] - ring[0][0] for ring in rings}


@pytest.mark.parametrize(
    ("step", "facts", "slide_mpp", "side"),
    [
        (512, TRIDENT, 0.5, 256),
        (512, TRIDENT | {"target_magnification": 10}, 0.5, 512),
        (256, {}, 0.25, 256),
        (256, {"patch_size": 256, "patch_level": 0}, 0.5, 256),
    ],
    ids=["TRIDENT", "TRIDENT at 10x", "CLAM at 40x", "CLAM with attributes"],
)
def test_a_slide_is_cut_as_the_bags_were(gas, step, facts, slide_mpp, side):
    pixels = np.tile(tissue_field(), (2, 2, 1))
    write_tiff("a.tiff", pixels if slide_mpp == 0.5 else pixels[:512, :512].repeat(2, 0).repeat(2, 1), slide_mpp)
    said = gas("classify", "a.tiff", "-o", "out", "--weights", trained_on([step], facts), "--encoder", PLANTED_ENCODER)
    assert tile_sides("out/a.attention.geojson") == {side} and "256 px" in said.out + said.err
    assert read_json("out/a.prediction.json")["tiles"] >= 0.8 * (1024 // side) ** 2


def test_bags_of_two_sizes_and_no_scale_train_but_cut_no_slide(gas, small_slide):
    weights = trained_on([256, 512], {})
    gas("classify", small_slide, "-o", "out", "--weights", weights, "--encoder", PLANTED_ENCODER, fails="[256, 512] px")


def test_bags_of_another_size_than_the_classifiers_are_refused(gas):
    other = write_foreign("other.h5", 512, TRIDENT | {"patch_size": 512})
    gas("classify", other, "-o", "out", "--weights", trained_on([512], TRIDENT), fails="tile_px of its features is 512")


@pytest.mark.parametrize(
    ("recorded", "width", "name"),
    [("uni_v1", 1024, "uni"), ("hoptimus0", 1536, "h-optimus-0"), ("resnet50", 1024, "clam-resnet50")],
)
def test_tridents_names_are_understood(tmp_path, recorded, width, name):
    assert read_bag(write_foreign(tmp_path / "a.h5", 512, TRIDENT, recorded, width)).origin["encoder"] == name


def test_a_local_copy_of_the_encoder_classifies_alike_and_other_weights_are_refused(gas, classifier, small_slide):
    state = load_backbone(PLANTED_ENCODER).state_dict()
    torch.save(state, "same.bin")
    torch.save(state | {"layer4.1.conv2.weight": state["layer4.1.conv2.weight"] * 2}, "other.bin")
    command = ["classify", small_slide, "--weights", classifier, "-o"]
    gas(*command, "hub")
    gas(*command, "local", "--encoder", f"{PLANTED_ENCODER}@same.bin")
    assert len({str(read_json(f"{name}/small.prediction.json")["probabilities"]) for name in ("hub", "local")}) == 1
    gas(*command, "other", "--encoder", f"{PLANTED_ENCODER}@other.bin", fails="the encoder of its features")


def test_the_advice_for_a_machine_without_a_network_works_for_quality(gas, small_slide, scorer, monkeypatch, tmp_path):
    import huggingface_hub

    copy = cached_weights(f"timm/{DINOV2_S}")
    torch.save({key: value * 2 for key, value in load_backbone(DINOV2_S).state_dict().items()}, "other.bin")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    gas("assess", small_slide, "-o", "out", fails=f"{DINOV2_S}@FILE: with --backbone")
    gas("assess", small_slide, "-o", "out", "--backbone", f"{DINOV2_S}@other.bin", fails="other weights than")
    gas("assess", small_slide, "-o", "out", "--backbone", f"{DINOV2_S}@{copy}")


def test_a_bag_of_a_cropped_slide_is_mapped_where_qupath_shows_it(classifier):
    slide = write_sparse("a.tiff", tissue_field())
    api.features(slide, "bags", encoder=PLANTED_ENCODER, convert=True)
    for source, folder in ((slide, "one"), ("bags/generated/a.h5", "two")):
        api.classify(source, folder, weights=classifier)
        (tile,) = read_json(f"{folder}/a.attention.geojson")["features"]
        assert tile["geometry"]["coordinates"][0][:3] == [[0, 0], [512, 0], [512, 512]]
