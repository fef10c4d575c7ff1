import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks.lung_bags import unpack_lung_bags
from gas_monai import api
from gas_monai.bundle import SUPPORT, Bundle, bundle_folder
from gas_monai.data.bags import read_bag
from gas_monai.generation.conversion import Conversion
from gas_monai.report.comparison import compare
from gas_monai.runtime.weights import save_weights
from gas_monai.slides.reader import Slide
from gas_monai.support.cohort import BagCohort, BagSplit
from tests.samples import (
    PLANTED_ENCODER,
    largest_difference,
    read_all,
    read_json,
    read_rows,
    save_image,
    tissue_field,
    write_rows,
)

TASKS = [
    ("margin", "frozen"),
    ("sentinel_node", "generated"),
    ("thyroid", None),
    ("breast", None),
    ("breast_invasion", None),
    ("lung", None),
]


def most_attended(geojson):
    top = max(read_json(geojson)["features"], key=lambda tile: tile["properties"]["measurements"]["attention"])
    return top["geometry"]["coordinates"][0][0]


def random_bags(labels, width=8, patients=None):
    rng, rows = np.random.default_rng(0), []
    for n, label in enumerate(labels):
        torch.save(torch.tensor(rng.normal(3 * (label == "b"), size=(3, width))), f"{n}.pt")
        rows.append({"slide_id": n, "case_id": patients[n] if patients else n, "label": label})
    return rows


@pytest.mark.parametrize(("task", "train_on"), TASKS)
def test_each_task_learns_a_planted_lesion_and_attends_to_it(gas, planted, task, train_on):
    folder, lesions = planted
    classes = read_json(bundle_folder(SUPPORT) / f"configs/task_{task}.json")["classes"]
    rows = [
        row | {"label": classes[row["label"] == "positive"], "features": folder / "bags" / row["features"]}
        for row in read_rows(folder / "bags/bags.csv")
    ]
    gas(
        "crossval",
        write_rows("m.csv", rows),
        "-o",
        "cv",
        "--task",
        task,
        "--folds",
        2,
        "--epochs",
        40,
        *(["--train-on", train_on] if train_on else []),
    )
    sets, folds = (read_json("cv/summary.json")[key] for key in ("sets", "folds"))
    assert list(sets) == ([train_on] if train_on else ["frozen", "generated"])
    # Not the pooled AUROC: two models that each saw eight patients rank their own folds well, but put them on different
    # scales. And with four patients a class in a fold, one swapped pair costs 0.06.
    assert all(folds[domain]["mean_auroc"] >= 0.9 and sets[domain]["n"] == 16 for domain in sets)
    assert list(read_rows("cv/predictions.csv")[0]) == [
        "slide_id",
        "case_id",
        "fold",
        "label",
        *(f"p_{name}" for name in classes),
    ]

    for name in ("frozen-1", "frozen-3"):
        gas("classify", folder / f"{name}.tiff", "-o", "out", "--weights", "cv")
        assert most_attended(f"out/{name}.attention.geojson") == [lesions[name].x, lesions[name].y]
    assert [float(row[f"p_{classes[1]}"]) > 0.5 for row in read_rows("out/predictions.csv")] == [True, True]


def test_bags_record_their_origin_and_a_rerun_skips_them(gas, planted, converter):
    folder, _ = planted
    frozen, generated = (read_bag(folder / f"bags/{sub}frozen-0.h5") for sub in ("", "generated/"))
    assert generated.origin == {
        "encoder": PLANTED_ENCODER,
        "encoder_weights": frozen.origin["encoder_weights"],
        "generator": converter.weights_sha256,
        "mpp": 0.5,
        "tile_px": 512,
    }
    assert frozen.features.shape == (6, 512) and np.array_equal(frozen.coords, generated.coords)
    assert not np.allclose(frozen.features, generated.features) and not (folder / "bags/generated/ffpe-0.h5").exists()
    assert (
        gas("features", folder / "slides.csv", "-o", folder / "bags", "--encoder", PLANTED_ENCODER).out.count("skipped")
        == 32
    )


def test_features_of_another_encoder_or_generator_are_refused(gas, planted, classifier, converter):
    folder, _ = planted
    gas(
        "classify",
        folder / "bags/frozen-1.h5",
        "-o",
        "out",
        "--weights",
        classifier,
        fails="generator of its features is none",
    )
    gas(
        "classify",
        folder / "frozen-1.tiff",
        "-o",
        "out",
        "--weights",
        classifier,
        "--encoder",
        "resnet50.a1_in1k",
        fails="encoder of its features",
    )
    save_weights(converter.network.calibrated(torch.rand(1, 3, 32, 32)), Path("other"), "gas_generation")
    gas(
        "case",
        folder / "frozen-1.tiff",
        "-o",
        "out",
        "--classifier",
        classifier,
        "--weights",
        "other",
        fails="generator of its features",
    )
    gas("crossval", folder / "bags/bags.csv", "-o", "out", "--task", "margin", fails="--train-on")
    assert not list(Path().glob("out/*"))


def test_clams_and_tridents_bags_of_three_tiles_train_and_classify(gas):
    rows = random_bags("ab" * 8)
    with h5py.File("0.h5", "w") as file:
        file["features"], file["coords"] = torch.load("0.pt").half().numpy(), [[0, 0], [1024, 0], [0, 1024]]
        file["coords"].attrs["patch_size_level0"] = 1024
    gas(
        "crossval",
        write_rows("m.csv", rows),
        "--features",
        ".",
        "-o",
        "cv",
        "--folds",
        2,
        "--epochs",
        8,
        "--single-branch",
    )
    assert read_json("cv/summary.json")["sets"]["all"]["auroc"]["value"] == 1
    gas("classify", "0.h5", "1.pt", "-o", "out", "--weights", "cv")
    assert [float(row["p_b"]) > 0.5 for row in read_rows("out/predictions.csv")] == [False, True]
    assert len(read_json("out/0.attention.geojson")["features"]) == 3
    results = Bundle(
        SUPPORT, ["inference.json", "evaluate.json"], dataset_dir="m.csv", features_dir=".", weights="cv/fold-0"
    ).run()
    assert results["sets"]["all"]["n"] == results["in_sample"] == 8

    gas("classify", "1.pt", "-o", "cv", "--weights", "cv", fails="would be lost")
    gas("tile", save_image("0.png", tissue_field()), "--mpp", 0.5, "-o", ".", fails="would be lost")

    before = Path("cv/fold-0/model.pt").stat().st_mtime_ns
    gas("crossval", "m.csv", "--features", ".", "-o", "cv", "--folds", 2, "--epochs", 8, "--single-branch")
    assert Path("cv/fold-0/model.pt").stat().st_mtime_ns == before
    gas("crossval", "m.csv", "--features", ".", "-o", "cv", "--folds", 2, fails="other data or settings")


def test_a_split_with_one_class_or_a_foreign_bag_is_named_before_training(gas):
    rows = [row | {"fold": int(row["label"] == "b" and row["slide_id"] > 5)} for row in random_bags("ab" * 6)]
    gas("crossval", write_rows("m.csv", rows), "--features", ".", "-o", "cv", fails="split for fold 0 has no a slide")
    torch.save(torch.zeros(3, 9), "5.pt")
    gas("crossval", "m.csv", "--features", ".", "-o", "cv", fails="feature_width is 9")
    assert not Path("cv").exists()


def test_selection_never_sees_the_test_fold_nor_any_fold_the_test_split():
    rows = [
        row | {"split": "test" if row["slide_id"] < 2 else ""}
        for row in random_bags("aabb" * 10, patients=[n // 2 for n in range(40)])
    ]
    cohort = BagCohort(write_rows("m.csv", rows), ".", folds=3)
    for fold in range(3):
        split = BagSplit(cohort, fold)
        parts = [{entry.case_id for entry in part} for part in (split.training, split.validation, split.test)]
        assert sum(map(len, parts)) == len(set.union(*parts) - {"0"}) == 19


def test_compare_pairs_slides_whatever_their_order(gas):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    scores = [1 / (1 + np.exp(rng.normal(size=60) - skill * (2 * labels - 1))) for skill in (0.2, 1.5)]
    tables = [
        [
            {"slide_id": f"{n:03}", "case_id": n, "fold": n % 3, "label": "ab"[labels[n]], "p_a": 1 - p[n], "p_b": p[n]}
            for n in range(60)
        ]
        for p in scores
    ]
    gas(
        "compare",
        write_rows("a.csv", tables[0]),
        write_rows("b.csv", [dict(reversed(row.items())) for row in reversed(tables[1])]),
    )
    results = read_json("comparison/comparison.json")
    aurocs = [roc_auc_score(labels, p) for p in scores]
    assert [row["auroc"]["value"] for row in results["sets"].values()] == pytest.approx(aurocs)
    assert results["difference"]["auroc"]["estimate"]["value"] == pytest.approx(aurocs[1] - aurocs[0])
    truth = [np.where(labels, p, 1 - p) for p in scores]
    assert results["tests"]["probability_of_the_true_class_by_patient"]["t_p"] == pytest.approx(
        stats.ttest_rel(*truth).pvalue
    )
    assert compare("b.csv", "a.csv")["positive_class"] == "b"
    gas("compare", "a.csv", write_rows("c.csv", tables[1][1:]), fails="only one table")
    gas("compare", "a.csv", write_rows("c.csv", [row | {"p_a": 7} for row in tables[1]]), fails="not probabilities")


def test_case_agrees_with_the_separate_commands_from_one_pass(gas, planted, classifier, monkeypatch):
    folder, lesions = planted
    slide = shutil.copy(folder / "frozen-5.tiff", "<i>.tiff")
    gas("convert", slide, "-o", "apart", "--lossless")
    gas("assess", slide, "-o", "apart")
    gas("classify", slide, "-o", "apart", "--weights", classifier)

    converted, opened, pair, read = [], set(), Conversion.pair, Slide.read
    monkeypatch.setattr(Conversion, "pair", lambda self, region: converted.append(region) or pair(self, region))
    monkeypatch.setattr(Slide, "read", lambda self, *a, **k: opened.add(self.path.parent.name) or read(self, *a, **k))
    gas("case", slide, "-o", "case", "--classifier", classifier, "--lossless")
    assert sum(region.area for region in converted) == 1536 * 1024 and "case" not in opened

    record, page = read_json("case/<i>.case.json"), Path("case/<i>.html").read_text()
    assert largest_difference(read_all("case/<i>.tiff"), read_all("apart/<i>.tiff")) == 0
    assert record["quality"]["frozen"]["mean"] == pytest.approx(read_json("apart/<i>.quality.json")["mean"], abs=0.02)
    assert record["prediction"]["probabilities"] == pytest.approx(
        read_json("apart/<i>.prediction.json")["probabilities"], abs=0.02
    )
    assert most_attended("case/<i>.attention.geojson") == [lesions["frozen-5"].x, lesions["frozen-5"].y]
    assert "<i>" not in page and page.count("<img") == page.count('src="data:image') >= 7


def test_real_lung_subtypes_are_learned(data):
    """The bound allows for rounding that differs between processors; `benchmarks.training` gives the figure."""
    manifest = unpack_lung_bags(data, Path("bags"))
    assert api.crossval(manifest, "cv", features_dir="bags")["folds"]["all"]["mean_auroc"] >= 0.935


@pytest.mark.parametrize(("settings", "epochs"), [({}, 30), ({"min_steps": 0}, 3)])
def test_a_small_cohort_does_not_stop_before_it_could_have_learned(settings, epochs, caplog):
    rows = random_bags("a" * 8)
    manifest = write_rows("m.csv", [row | {"label": "ab"[row["slide_id"] % 2]} for row in rows])
    api.crossval(manifest, "cv", features_dir=".", folds=2, epochs=30, patience=2, learning_rate=0, **settings)
    assert torch.load("cv/fold-0/checkpoint.pt")["epoch"] == epochs
    assert "no better than a guess" in caplog.text
