import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image

from gas_monai import api
from gas_monai.generation.stain_baseline import StainBaseline
from gas_monai.slides.phantom import draw_phantom
from tests.samples import (
    GAS,
    PLANTED_ENCODER,
    RELEASED_GENERATOR,
    read_all,
    read_json,
    save_image,
    tissue_field,
    unpaired_folders,
    write_rows,
)

QUICKLY = ("-o", "out", "--encoder", PLANTED_ENCODER, "--no-quality")


def test_the_report_compares_three_methods_by_cohort(gas):
    rows = []
    for n in range(8):
        phantom, frozen = draw_phantom(500, 400, n), n % 2 == 0
        Image.fromarray(phantom.nuclei).save(f"{n}-mask.png")
        path = save_image(f"{n}.png", phantom.pixels if frozen else np.sqrt(phantom.pixels * 243.0).astype(np.uint8))
        rows.append(
            {
                "path": path,
                "domain": "frozen" if frozen else "ffpe",
                "nuclei_mask": f"{n}-mask.png",
                "case_id": f"P{n}",
                "cohort": ["<b>A", "B"][n // 4],
            }
        )
    gas("evaluate", write_rows("m.csv", rows), "-o", "out", "--encoder", PLANTED_ENCODER)
    results, page = read_json("out/evaluation.json"), Path("out/evaluation.html").read_text()
    assert list(results["cohorts"]) == ["all", "<b>A", "B"] and results["encoder"] == PLANTED_ENCODER
    whole = results["cohorts"]["all"]
    assert (whole["frozen_images"], whole["masked_images"], whole["quality"]["focus"]["pairs"]) == (4, 4, 4)
    assert min(whole["frozen_crops"], whole["ffpe_crops"]) > 30
    assert list(whole["methods"]) == ["frozen", "baseline", "generated"]
    assert all(row["fid"]["value"] > 0 and row["kid"]["low"] < row["kid"]["high"] for row in whole["methods"].values())
    frozen, generated = (whole["methods"][name] for name in ("frozen", "generated"))
    unchanged = {"contrast_median": 1, "contrast_worst": 1, "f1_change": 0, "detail_kept": 1, "glass_change": 0}
    assert {name: frozen[name]["value"] for name in unchanged} == pytest.approx(unchanged)
    assert generated["contrast_median"]["low"] < generated["contrast_median"]["high"]
    assert results["metrics"]["mean_change"] > 0.01 and "4 frozen images of 4 patients" in page
    assert "<b>A" not in page and "http" not in page.replace("http-equiv", "").split("base64")[0]
    worst = max(results["images"], key=lambda image: max(image["structure_change"], (1 - image["contrast"]) / 0.1))
    assert page.split("least faithful first")[1].split("<h3>")[1].startswith(worst["source"])


def test_other_generators_and_folders_share_the_table_the_gallery_and_an_mlflow_run(gas):
    folder = unpaired_folders(Path("data"))
    for file in (folder / "trainA").iterdir():
        pixels = read_all(file, 0.5)
        faded = cv2.addWeighted(pixels, 0.5, np.full_like(pixels, cv2.mean(pixels)[:3]), 0.5, 0)
        save_image(f"cut/{file.stem}_fake_B.png", faded)
    others = ("--compare-weights", RELEASED_GENERATOR, "--compare-images", "cut", "--baseline", "macenko")
    printed = gas("evaluate", folder / "trainA", "--ffpe", folder / "trainB", *QUICKLY, *others).out
    results, page = read_json("out/evaluation.json"), Path("out/evaluation.html").read_text()
    whole = results["cohorts"]["all"]
    titles = ["Frozen input", "Macenko stain normalisation", "Generator", "Weights in 0.1.0", "Images in cut"]
    assert list(results["titles"].values()) == titles and all(page.count(title) > 3 for title in titles)
    assert whole["methods"]["other_2"]["contrast_median"]["value"] == pytest.approx(0.5, abs=0.05)
    assert whole["methods"]["other_2"]["flagged"]["value"] == 1 and "detail_kept" not in whole["methods"]["other_2"]
    assert whole["methods"]["other_1"]["detail_kept"] != whole["methods"]["generated"]["detail_kept"]
    assert (whole["frozen_images"], whole["frozen_patients"], whole["quality"]) == (3, None, {})
    assert "patients" not in page and results["nuclei"] == "detected" and "higher" in printed
    client = MlflowClient("sqlite:///runs/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("gas_generation_evaluation").experiment_id])
    assert run.data.metrics["other_2/contrast_median"] == whole["methods"]["other_2"]["contrast_median"]["value"]


@pytest.mark.parametrize(("count", "side", "message"), [(2, 256, "no image for 2.png"), (3, 128, "is 128 × 128 px")])
def test_a_folder_that_lacks_an_image_or_has_resized_it_is_refused(gas, count, side, message):
    folder = unpaired_folders(Path("data"))
    for index in range(count):
        save_image(f"cut/{index}.png", tissue_field(side))
    gas("evaluate", folder, *QUICKLY, "--compare-images", "cut", fails=message)


def test_the_command_evaluates_in_a_process_of_its_own():
    """There it hides the optional packages that it does not need, and MONAI's evaluator needs Ignite."""
    subprocess.run([*GAS, "evaluate", unpaired_folders(Path("data"), count=1), *QUICKLY], check=True)
    assert read_json("out/evaluation.json")["metrics"]["mean_change"] > 0


def test_labelled_images_show_whether_a_diagnosis_survives_each_method():
    folder, rows = unpaired_folders(Path("data"), count=2), []
    for n in range(12):
        field = tissue_field(128, n)
        save_image(f"erased/slide{n}.png", field)
        lesion = cv2.circle(field.copy(), (64, 64), 40, (60, 30, 100), -1) if n % 2 else field
        rows.append({"path": save_image(f"slide{n}.png", lesion), "label": ["benign", "malignant"][n % 2]})
    for file in (folder / "trainA").iterdir():
        shutil.copy(file, "erased")
    settings = {"encoder": PLANTED_ENCODER, "label_encoder": PLANTED_ENCODER, "quality": False}
    results = api.evaluate(folder, "out", labelled_dir=write_rows("m.csv", rows), compare_images=["erased"], **settings)
    methods = results["cohorts"]["all"]["methods"]
    assert methods["frozen"]["auroc"].value == methods["generated"]["auroc"].value == 1
    assert methods["other_1"]["auroc_change"].value < -0.2


@pytest.mark.parametrize("method", ["reinhard", "macenko"])
@pytest.mark.parametrize("glass", [(243, 243, 243), (222, 217, 215)])
def test_the_baseline_leaves_glass_alone_and_is_not_swayed_by_it(method, glass):
    field = tissue_field(256)
    normalise = StainBaseline(method, [cv2.add(field, (25, -10, -20, 0))])
    half = np.hstack([field, np.full_like(field, glass)])
    result = normalise(half)
    assert np.array_equal(result[:, 258:], half[:, 258:]) and cv2.absdiff(result[:, :256], field).mean() > 3
    assert cv2.absdiff(result[:, :250], normalise(field)[:, :250]).mean() < 1.5
