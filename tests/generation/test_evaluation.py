from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.faithfulness import detection_auroc
from gas_monai.generation.fields import FieldSampler
from gas_monai.slides.phantom import draw_phantom
from gas_monai.stats.faithfulness import (
    MAX_AUROC_DROP,
    MAX_MEAN_AUROC_DROP,
    measure_faithfulness,
    summarise_faithfulness,
)
from gas_monai.tables.manifest import read_manifest
from tests.samples import PLANTED_ENCODER, read_json, save_image, unpaired_folders, write_rows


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
                "cohort": ["<b>A", "B"][n // 4],
            }
        )
    gas("evaluate", write_rows("m.csv", rows), "-o", "out", "--encoder", PLANTED_ENCODER)
    results, page = read_json("out/evaluation.json"), Path("out/evaluation.html").read_text()
    assert list(results["cohorts"]) == ["all", "<b>A", "B"] and results["encoder"] == PLANTED_ENCODER
    whole = results["cohorts"]["all"]
    assert (whole["frozen_crops"], whole["masked_images"], whole["quality"]["focus"]["pairs"]) == (48, 4, 4)
    assert list(whole["methods"]) == ["frozen", "baseline", "generated"]
    assert all(row["fid"]["value"] > 0 and row["kid"]["low"] < row["kid"]["high"] for row in whole["methods"].values())
    assert (
        whole["methods"]["frozen"]["structure_change_max"] == 0 < whole["methods"]["generated"]["structure_change_max"]
    )
    assert "<b>A" not in page and "http" not in page.replace("http-equiv", "").split("base64")[0]
    worst = max(
        results["images"], key=lambda image: max(image["structure_change"], image["nucleus_auroc_drop"] / 0.015)
    )
    assert page.split("least faithful first")[1].split("<h3>")[1].startswith(worst["source"])


def test_two_folders_and_the_other_baseline(gas):
    folder = unpaired_folders(Path("data"))
    gas(
        "evaluate",
        folder / "trainA",
        "--ffpe",
        folder / "trainB",
        "-o",
        "out",
        "--encoder",
        PLANTED_ENCODER,
        "--baseline",
        "macenko",
        "--no-quality",
    )
    whole = read_json("out/evaluation.json")["cohorts"]["all"]
    assert (whole["frozen_images"], whole["quality"]) == (3, {})
    assert whole["methods"]["baseline"]["structure_change_max"] > 0


@pytest.fixture
def frozen_test_entries(data):
    return [
        entry for entry in read_manifest(data / "tiles/tiles.csv") if (entry.domain, entry.split) == ("frozen", "test")
    ]


def test_the_shipped_weights_are_faithful_on_the_test_patients(frozen_test_entries, converter):
    fields = FieldSampler(converter.tiler)(frozen_test_entries, converter)
    summary = summarise_faithfulness(
        [measure_faithfulness(field.pixels, field.generated, field.nuclei) for field in fields]
    )
    assert (
        summary["nucleus_auroc_drop_mean"] <= MAX_MEAN_AUROC_DROP
        and summary["nucleus_auroc_drop_max"] <= MAX_AUROC_DROP
    )
    assert summary["checkerboard_max"] <= 0.7 and summary["glass_change_mean"] < 1


def test_the_change_score_tells_edited_nuclei_from_changes_of_stain(frozen_test_entries):
    assert min(detection_auroc(frozen_test_entries)[edit]["auroc"] for edit in ("erased", "pasted")) >= 0.95
