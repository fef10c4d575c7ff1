"""`released/support.zip` holds what 0.1.0 wrote: bags, a cross-validation of them, and one bag's prediction."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gas_monai import api
from gas_monai.data.bags import read_bag, write_bag
from gas_monai.errors import GasError
from tests.samples import (
    PLANTED_ENCODER,
    RELEASED,
    RELEASED_GENERATOR,
    read_json,
    read_rows,
    save_image,
    tissue_field,
    write_rows,
)

SETTINGS = {
    "features_dir": "bags",
    "folds": 2,
    "epochs": 3,
    "network_def#hidden_width": 8,
    "network_def#attention_width": 4,
}


@pytest.fixture(autouse=True)
def released():
    shutil.unpack_archive(RELEASED / "support.zip")


def test_its_classifier_gives_the_same_prediction_and_its_records_stay_in_the_table():
    before = read_json("out/0.prediction.json")["probabilities"]
    api.classify("bags/1.h5", "out", weights="cv")
    assert [row["slide_id"] for row in read_rows("out/predictions.csv")] == ["0", "1"]
    (record,) = api.classify(shutil.copy("bags/0.h5", "unseen.h5"), "new", weights="cv")
    assert record["probabilities"] == pytest.approx(before, abs=1e-6)


def test_its_folds_know_their_patients_from_its_table():
    records = api.classify("bags", "new", weights="cv")
    held_out = {row["slide_id"] + ".h5": float(row["p_b"]) for row in read_rows("cv/predictions.csv")}
    assert {record["source"]: record["probabilities"]["b"] for record in records} == pytest.approx(held_out, abs=1e-5)


def test_its_classifier_refuses_a_bag_of_an_edited_pipeline():
    bag = read_bag(Path("bags/0.h5"))
    write_bag(Path("edited.h5"), replace(bag, origin={**bag.origin, "edits": "0123"}))
    with pytest.raises(GasError, match="is edit 0123, but the classifier was trained on the shipped one"):
        api.classify("edited.h5", "new", weights="cv")


def test_its_cross_validation_carries_on_with_the_same_settings_only():
    before = [float(row["p_b"]) for row in read_rows("cv/predictions.csv")]
    with pytest.raises(GasError, match="other data or settings"):
        api.crossval("m.csv", "cv", **SETTINGS | {"epochs": 4})
    for _ in range(2):
        api.crossval("m.csv", "cv", **SETTINGS)
    assert [float(row["p_b"]) for row in read_rows("cv/predictions.csv")] == pytest.approx(before, abs=1e-5)


def test_a_classifier_of_the_released_generators_tiles_is_still_given_them():
    fields = [np.roll(tissue_field(), 60 * n, 0) for n in range(8)]
    rows = [{"path": save_image(f"{n}.png", fields[n]), "label": "ab"[n % 2], "mpp": 0.5} for n in range(8)]
    manifest = write_rows("slides.csv", rows)
    api.features(manifest, "made", encoder=PLANTED_ENCODER, convert=True, generator_weights=RELEASED_GENERATOR)
    api.crossval("made/bags.csv", "model", train_on="generated", folds=2, epochs=1)
    expected = api.classify("made/generated/0.h5", "of-bag", weights="model")[0]["probabilities"]
    assert api.classify("0.png", "of-slide", weights="model", mpp=0.5)[0]["probabilities"] == pytest.approx(expected)
    (case,) = api.case("0.png", "case", mpp=0.5, classifier="model")
    assert case["prediction"]["probabilities"] == pytest.approx(expected, abs=1e-3)
    assert case["weights"]["Generator"] == api.load_converter().weights_sha256
