"""No ordinary route gives a figure on patients whom the classifier learned from."""

import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch

from gas_monai import api
from gas_monai.bundle import SUPPORT, Bundle
from gas_monai.data.bags import read_bag, write_bag
from gas_monai.errors import GasError
from gas_monai.support.experience import OUTSIDE, learn_experience
from tests.samples import read_json, read_rows, write_rows

QUICK = {"folds": 2, "epochs": 6, "min_steps": 0, "learning_rate": 0.002, "shape#hidden_width": 32}


def evaluate(manifest, weights, output="tested", **settings):
    configs = ["inference.json", "evaluate.json"]
    return Bundle(SUPPORT, configs, dataset_dir=manifest, weights=weights, output_dir=output, **settings).run()


def chances(table, column="p_b"):
    return {row["slide_id"]: float(row[column]) for row in read_rows(table)}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """A cross-validation of bags that hold nothing to learn."""
    folder, rng = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for n in range(40):
        torch.save(torch.tensor(rng.normal(size=(4, 48))), folder / f"s{n}.pt")
    rows = [
        {"features": folder / f"s{n}.pt", "case_id": f"MRN-{n // 2}", "label": "ab"[n // 2 % 2], "cohort": "north"}
        for n in range(40)
    ]
    api.crossval(write_rows(folder / "m.csv", rows), folder / "cv", tracking_dir=folder, **QUICK)
    return folder


def test_every_route_gives_the_cross_validations_own_predictions(noise, gas):
    expected = chances(noise / "cv/predictions.csv")
    results = evaluate(noise / "m.csv", noise / "cv")
    gas("classify", noise / "m.csv", "-o", "listed", "--weights", noise / "cv")
    said = gas("classify", shutil.copy(noise / "s3.pt", "renamed.pt"), "-o", "bare", "--weights", noise / "cv").out
    for table in ("tested/predictions.csv", "listed/predictions.csv"):
        assert chances(table) == pytest.approx(expected, abs=1e-5)
        assert {row["cohort"] for row in read_rows(table)} == {"north"}
    assert chances("bare/predictions.csv")["renamed"] == pytest.approx(expected["s3"], abs=1e-5)
    assert "held this patient out" in said
    auroc = read_json(noise / "cv/summary.json")["sets"]["all"]["auroc"]["value"]
    assert results["sets"]["all"]["auroc"].value == pytest.approx(auroc)
    assert float(Path("tested/metrics.csv").read_text().split("auroc,")[1].split()[0]) == pytest.approx(auroc)


def test_one_models_own_patients_are_marked_counted_and_left_out(noise, gas):
    results = evaluate(noise / "m.csv", noise / "cv/fold-0")
    held_out = {row["slide_id"] for row in read_rows(noise / "cv/predictions.csv") if row["fold"] == "0"}
    assert "20 of the 40 rows" in gas("classify", noise / "m.csv", "-o", "out", "--weights", noise / "cv/fold-0").err
    for table in ("tested/predictions.csv", "out/predictions.csv"):
        assert {row["slide_id"] for row in read_rows(table) if row["in_sample"] == "no"} == held_out
    assert (results["in_sample"], results["sets"]["all"]["n"]) == (20, 20)
    assert "patients: 20 slides" in Path("tested/summary.html").read_text()
    seen = write_rows(
        "seen.csv", [row for row in read_rows(noise / "m.csv") if Path(row["features"]).stem not in held_out]
    )
    with pytest.raises(GasError, match="cannot test it"):
        evaluate(seen, noise / "cv/fold-0")


@pytest.mark.parametrize("name", ["predictions.csv", "metrics.csv", "summary.html"])
def test_an_evaluation_replaces_no_users_file(noise, name):
    Path(name).write_text("mine")
    with pytest.raises(GasError, match="would be lost"):
        evaluate(noise / "m.csv", noise / "cv", output=".")
    assert Path(name).read_text() == "mine"


def test_fold_models_without_their_record_are_not_tested_on_new_folds(noise):
    shutil.copytree(noise / "cv", "cv")
    Path("cv/crossval.json").unlink()
    with pytest.raises(GasError, match="holds fold models"):
        api.crossval(noise / "m.csv", "cv", seed=1, **QUICK)


def test_a_test_patients_other_rows_are_not_trained_on(noise):
    rows = [row | {"domain": "ffpe", "split": ""} for row in read_rows(noise / "m.csv")]
    rows[0] |= {"domain": "frozen", "split": "test"}
    split = Bundle(SUPPORT, ["train.json"], dataset_dir=write_rows("m.csv", rows), train_on="ffpe")["train#dataset"]
    assert "MRN-0" not in {entry.case_id for entry in (*split.training, *split.validation)}


def test_mlflow_gets_the_ensemble_and_no_patient(noise, monkeypatch):
    stored = [file for file in (noise / "mlflow.db", *noise.glob("mlruns/**/*")) if file.is_file()]
    assert len(stored) > 10 and not any(b"MRN-" in file.read_bytes() for file in stored)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{noise}/mlflow.db")
    run = "runs:/" + read_json(noise / "cv/crossval.json")["mlflow_run_id"]
    features = np.random.default_rng(1).normal(size=(5, 48)).astype(np.float32)
    torch.save(torch.tensor(features), "new.pt")
    (record,) = api.classify("new.pt", "out", weights=run)
    table = mlflow.pyfunc.load_model(f"{run}/model").predict(features)
    assert record["models"] == 2 and table["p_b"][0] == pytest.approx(record["probabilities"]["b"])


def test_a_named_folder_of_bags_is_used_even_where_the_manifest_names_bags(noise, gas):
    Path("empty").mkdir()
    gas("crossval", noise / "m.csv", "--features", "empty", "-o", "cv", fails="has no s0.h5")


def test_a_slide_unlike_the_training_slides_gets_no_class(noise, gas):
    rng = np.random.default_rng(2)
    for name, shift in (("alike", 0), ("unlike", 3)):
        torch.save(torch.tensor(rng.normal(shift, size=(6, 48))), f"{name}.pt")
    said = gas("classify", "alike.pt", "unlike.pt", "-o", "out", "--weights", noise / "cv").out
    assert f"unlike: {OUTSIDE}, from" in said and read_json("out/alike.prediction.json")["predicted"] in "ab"
    assert [row["outside_experience"] for row in read_rows("out/predictions.csv")] == ["no", "yes"]


@pytest.mark.parametrize(("count", "tiles", "width"), [(4, 1, 8), (12, 3, 384), (200, 20, 16)])
def test_slides_like_the_training_ones_are_seldom_outside(count, tiles, width):
    rng = np.random.default_rng(0)
    bags = rng.normal(size=(count + 100, tiles, width)) + rng.normal(size=(count + 100, 1, width))
    experience = learn_experience(list(bags[:count]), [str(n) for n in range(count)])
    assert np.mean([experience.strangeness(bag) > 1 for bag in bags[count:]]) <= 0.05
    assert experience.strangeness(bags[-1] + 30) > 1


@pytest.fixture(scope="module")
def of_ffpe(planted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("of-ffpe")
    api.crossval(planted[0] / "bags", folder, train_on="ffpe", folds=2, epochs=1, tracking_dir=folder)
    return folder


def test_a_classifier_of_ffpe_converts_a_frozen_slide_wherever_it_meets_it(planted, of_ffpe):
    slide = planted[0] / "frozen-1.tiff"
    (record,) = api.classify(slide, "out", weights=of_ffpe)
    served = api.load_frozen_classifier(of_ffpe)
    with served.extractor.tiler.open(slide) as opened:
        prediction = served(opened, converted=True)[0].prediction
    assert (record["domain"], record["models"], prediction.models) == ("generated", 1, 1)
    assert list(record["probabilities"].values()) == pytest.approx(prediction.probabilities)
    assert api.classify(slide, "plain", weights=of_ffpe, convert=False)[0]["domain"] == "unconverted"


def test_a_list_of_bags_in_several_domains_is_classified_and_tested(gas, planted, of_ffpe, classifier):
    rows = [
        row | {"features": planted[0] / "bags" / row["features"]} for row in read_rows(planted[0] / "bags/bags.csv")
    ]
    bags = write_rows("bags.csv", [row for row in rows if row["case_id"] in ("P0", "P1")])
    gas("classify", bags, "-o", "all", "--weights", of_ffpe)
    assert sorted(row["domain"] for row in read_rows("all/predictions.csv")) == sorted(
        ["frozen", "generated", "ffpe"] * 2
    )
    gas("compare", "all/predictions-frozen.csv", "all/predictions-generated.csv")
    assert "4 other bags are left out" in gas("classify", bags, "-o", "own", "--weights", classifier).out
    assert list(evaluate(bags, of_ffpe)["sets"]) == ["frozen", "ffpe", "generated"]
    assert list(evaluate(bags, classifier)["sets"]) == ["generated"]
    assert not Path("tested/predictions-ffpe.csv").exists()


def test_a_test_patient_whom_the_generator_saw_is_reported(data, planted, classifier):
    seen = next(row["patient_id"] for row in read_rows(data / "tiles/tiles.csv") if row["split"] == "train")
    rows = []
    for n, patient in enumerate((seen, "new")):
        bag = read_bag(planted[0] / f"bags/generated/frozen-{n}.h5")
        write_bag(Path(f"{n}.h5"), replace(bag, features=bag.features + 1e-3))
        rows.append({"features": f"{n}.h5", "case_id": patient, "label": ["negative", "positive"][n]})
    assert evaluate(write_rows("m.csv", rows), classifier)["patients_the_generator_saw"] == 1
    assert [row["generator_saw"] for row in read_rows("tested/predictions.csv")] == ["yes", "no"]
