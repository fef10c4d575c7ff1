import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from gas_monai import api
from gas_monai.assessment import job as assess_job
from gas_monai.assessment.labels import find_criteria, grades, read_graded
from gas_monai.bundle import ASSESSMENT, Bundle
from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.slides.phantom import draw_phantom
from tests.faulty import icy
from tests.samples import graded_folders, read_json, read_rows, save_image, tissue_field, write_rows


def test_assess_scores_all_tissue_and_finds_the_blurred_patch(gas):
    phantom = draw_phantom()
    gas("assess", phantom.save(Path("=a.tiff")), "-o", "out", "--explain")
    rows = read_rows("out/scores.csv")
    assert list(rows[0]) == ["source", "x", "y", "ice_crystals", "folds", "staining", "focus", "quality"]
    assert {row["source"] for row in rows} == {"'=a.tiff"}
    worst = min(rows, key=lambda row: float(row["focus"]))
    assert (int(worst["x"]), int(worst["y"])) == (phantom.blurred.x, phantom.blurred.y) and float(
        worst["quality"]
    ) < 0.1
    assert (
        len(read_json("out/=a.quality.geojson")["features"])
        == len(rows)
        == int(read_rows("out/summary.csv")[0]["tissue_tiles"])
    )
    assert all(Path(f"out/=a.{name}.png").is_file() for name in ("focus", "quality", "explain"))


def test_quick_mode_says_so_and_a_second_command_loses_no_scores(gas, slide, monkeypatch):
    monkeypatch.setattr(assess_job, "QUICK_TILES", 4)
    assert "a sample of 4 of" in gas("assess", slide, "-o", "out", "--quick").out
    gas("assess", save_image("tiny.png", tissue_field()[:100, :150]), "--mpp", 0.5, "-o", "out")
    assert [row["source"] for row in read_rows("out/scores.csv")] == ["frozen.tiff"] * 4 + ["tiny.png"]
    assert [row["sampled"] for row in read_rows("out/summary.csv")] == ["True", "False"]


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("criterion", ["focus", "ice_crystals"])
def test_grad_cam_lights_up_a_fault_in_one_corner(scorer, criterion, turns):
    tile = tissue_field(seed=3)
    if criterion == "focus":
        tile[:230, :230] = cv2.GaussianBlur(tile, (0, 0), 5)[:230, :230]
    else:
        tile = icy(tile, Region(0, 0, 230, 230))
    heat, _ = scorer.grad_cam(np.ascontiguousarray(np.rot90(tile, turns)), criterion)
    corner, *others = np.rot90(heat, -turns).reshape(2, 256, 2, 256).mean((1, 3)).ravel()
    assert corner > 2 * max(others)


def test_criteria_are_the_columns_of_good_and_poor_and_a_typo_is_refused():
    rows = [
        {"path": f"{n}.png", "label": n % 2, "smoker": n % 2, "Focus": grade, "folds": ["1", "N/A"][n % 2]}
        for n, grade in enumerate(["Good", "poor", "god"])
    ]
    entries = read_graded(write_rows("m.csv", rows))
    assert find_criteria(entries) == ["focus"]
    assert [grades(entry, ["focus", "folds"]) for entry in entries[:2]] == [[1, 1], [0, -1]]
    with pytest.raises(GasError, match="focus is 'god'"):
        grades(entries[2], ["focus"])


@pytest.mark.parametrize("named", ["Folds,smoker", ["folds", "smoker"]])
def test_ones_and_zeros_are_learned_only_when_named(named):
    manifest = write_rows("m.csv", [{"path": f"{n}.png", "label": n, "smoker": n, "folds": n} for n in range(2)])
    assert Bundle(ASSESSMENT, ["train.json"], dataset_dir=manifest, criteria=named)["data"].criteria == [
        "folds",
        "smoker",
    ]
    with pytest.raises(GasError, match=r"No column says good or poor.*--criteria"):
        Bundle(ASSESSMENT, ["train.json"], dataset_dir=manifest)["data"]


def test_training_on_folders_then_evaluating_and_scoring():
    folder = graded_folders(Path("data/train"), 6).parent
    shutil.copytree(graded_folders(Path("more"), 8), "data/test", ignore=shutil.ignore_patterns("*[0-5].png"))
    Bundle(
        ASSESSMENT,
        ["train.json"],
        dataset_dir=folder,
        output_dir="run",
        depth=3,
        epochs=8,
        batch_size=4,
        learning_rate=0.001,
    ).run()
    assert not any(key.startswith("vit") for key in torch.load("run/model.pt"))
    results = Bundle(
        ASSESSMENT, ["inference.json", "evaluate.json"], dataset_dir=folder, weights="run", output_dir="out"
    ).run()
    assert (results["sets"]["quality"]["n"], results["sets"]["quality"]["auroc"].value) == (4, 1)
    assert Path("out/evaluation.roc.png").is_file()
    assert api.load_scorer("run").columns == ["quality"]


def test_the_token_cache_keeps_to_its_bound_and_gives_the_same_batches():
    def cache(gib):
        return Bundle(
            ASSESSMENT,
            ["train.json"],
            dataset_dir=graded_folders(Path("data")),
            depth=3,
            cache_gib=gib,
            precision="float32",
        )["train#dataset"]

    roomy, tight = cache(1.0), cache(0.001)
    for _ in range(2):
        assert torch.allclose(roomy.batch(range(6))[0], tight.batch(range(6))[0], atol=1e-4)
    assert (len(roomy._held), len(tight._held)) == (6, 2)
