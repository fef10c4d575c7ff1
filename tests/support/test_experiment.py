from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from gas_monai import api
from gas_monai.data.bags import read_bag
from gas_monai.errors import GasError
from gas_monai.runtime.weights import read_card
from gas_monai.tables.manifest import read_manifest
from gas_monai.tables.patients import Patients
from tests.samples import PLANTED_ENCODER, read_json, read_rows, save_image, tissue_field, write_rows

QUICK = {"epochs": 3, "min_steps": 0, "learning_rate": 0.002, "shape#hidden_width": 32}


def centres(domains=("frozen", "generated", "ffpe")):
    """Bags of three centres, in which frozen slides say little of the label."""
    rng, rows = np.random.default_rng(0), []
    for n in range(48):
        for domain in domains:
            name = f"{'cut' if domain == 'ffpe' else 'slide'}-{n}"
            signal = n % 2 * (0.1 if domain == "frozen" else 2)
            torch.save(torch.tensor(rng.normal(signal, size=(4, 8))), f"{name}-{domain}.pt")
            rows.append(
                {"slide_id": name, "features": f"{name}-{domain}.pt", "case_id": f"P{n}", "domain": domain}
                | {"label": "ab"[n % 2], "cohort": ["East", "<North>", "West"][n // 16]}
            )
    return rows


def test_held_out_centres_are_reported_side_by_side_and_never_trained_on():
    rows = centres()
    results = api.experiment(write_rows("m.csv", rows), "out", hold_out=["west", "<north>"], folds=2, **QUICK)
    groups = {(group["part"], group["cohort"]): group for group in results["groups"]}
    assert list(groups) == [("test", None), ("test", "<North>"), ("test", "West"), ("cross-validation", "East")]
    for fold in (0, 1):
        known = Patients(read_card(f"out/classifier-ffpe/fold-{fold}")).among(read_manifest("m.csv"))
        assert len(known) == 8 and all(int(patient[1:]) < 16 for patient in known)

    west, table = groups["test", "West"], read_rows("out/predictions.csv")
    for domain, figures in west["domains"].items():
        own = [row for row in table if (row["cohort"], row["domain"]) == ("West", domain)]
        truth, chances = np.array([row["label"] == "b" for row in own]), np.array([float(row["p_b"]) for row in own])
        assert figures["auroc"].value == pytest.approx(roc_auc_score(truth, chances))
        called = chances > results["thresholds"][domain]["value"]
        assert figures["sensitivity"].value == pytest.approx(called[truth].mean())
    assert [(pair["second"], pair["unit"], pair["pairs"]) for pair in west["differences"]] == [
        ("generated", "slides", 16),
        ("ffpe", "patients", 16),
        ("ffpe", "patients", 16),
    ]
    assert groups["test", None]["differences"][0]["auroc"]["estimate"].low > 0
    worst = results["most_wrong"]["test"][0]
    assert any(found["called"] != worst["label"] for found in worst["domains"].values())
    page = Path("out/experiment.html").read_text()
    assert "<North>" not in page and page.count("ROC and calibration curves") == 4

    trained = Path("out/classifier-ffpe/fold-0/model.pt").stat().st_mtime_ns
    flipped = [row if row["cohort"] == "East" else row | {"label": "ba"[row["label"] == "b"]} for row in rows]
    again = api.experiment(write_rows("m.csv", flipped), "out", hold_out=["West", "<North>"], folds=2, **QUICK)
    assert again["thresholds"] == results["thresholds"]
    assert Path("out/classifier-ffpe/fold-0/model.pt").stat().st_mtime_ns == trained
    with pytest.raises(GasError, match="other data or settings"):
        api.experiment("m.csv", "out", hold_out="West", folds=2, **QUICK)


def test_each_domain_can_have_its_own_classifier_with_a_centre_a_fold():
    manifest = write_rows("m.csv", centres(("frozen", "generated")))
    results = api.experiment(manifest, "out", fold_by_cohort=True, positive="a", **QUICK)
    assert results["trained_on"] == {"frozen": "frozen", "generated": "generated"} and results["positive_class"] == "a"
    assert len({(row["cohort"], row["fold"]) for row in read_rows("out/predictions.csv")}) == 3
    assert results["groups"][0]["domains"]["generated"]["auroc"].value > 0.9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--hold-out", "South"], "Use one of <North>, East, West"),
        (["--hold-out", "East", "West", "<North>"], "none to train on"),
        (["--train-on", "ffpe"], "trains on ffpe slides"),
        (["--positive", "c"], "the classes are a, b"),
        (["--encoder", "uni"], "would have no effect"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_before_any_work(gas, options, cause):
    gas("experiment", write_rows("m.csv", centres(["frozen"])), "-o", "out", *options, fails=cause)
    assert not Path("out").exists()


def test_tile_images_are_pooled_from_pixels_to_the_report(gas):
    field, rows = tissue_field(256), []
    for slide in range(10):
        for tile in range(2):
            pixels = np.roll(field, 17 * slide + 90 * tile, 0) - np.uint8([20 * (slide % 2), 0, 0])
            rows.append(
                {"path": save_image(f"{slide}/{tile}.png", pixels), "slide_id": f"S/{slide}", "label": "ab"[slide % 2]}
                | {"domain": "frozen", "split": "test" if slide > 7 else ""}
            )
    rows.append(rows[0] | {"path": save_image("0/glass.png", np.full_like(field, 245))})
    options = ["-o", "out", "--mpp", 0.5, "--encoder", PLANTED_ENCODER, "--folds", 2, "--epochs", 1]
    gas("experiment", write_rows("m.csv", rows), *options)
    assert [read_bag(Path(f"out/bags/{name}.h5")).features.shape for name in ("S_0", "generated/S_0")] == [(2, 512)] * 2
    test = read_json("out/experiment.json")["groups"][0]
    assert {domain: row["n"] for domain, row in test["domains"].items()} == {"frozen": 2, "generated": 2}
    assert [row["split"] for row in read_rows("out/bags/bags.csv")].count("test") == 4

    gas(
        "classify",
        write_rows("two.csv", rows[-5:-1]),
        "--mpp",
        0.5,
        "-o",
        "new",
        "--weights",
        "out/classifier-generated",
    )
    tested = {row["slide_id"]: row["p_b"] for row in read_rows("out/predictions-generated.csv") if not row["fold"]}
    assert {row["slide_id"]: float(row["p_b"]) for row in read_rows("new/predictions.csv")} == pytest.approx(
        {slide: float(chance) for slide, chance in tested.items()}, abs=1e-5
    )
    gas("features", write_rows("m.csv", [rows[0], rows[1] | {"label": "b"}]), "-o", "x", fails="the label 'a' and 'b'")
