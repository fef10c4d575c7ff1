"""The shipped model on real images of patients whom it has not seen. The labels are model-made."""

import pytest

from benchmarks.quality_data import write_manifest
from benchmarks.real_faults import called_poor
from gas_monai import api
from gas_monai.assessment.pictures import worst_fields
from gas_monai.assessment.slide_scores import score_slide
from gas_monai.bundle import ASSESSMENT, bundle_folder
from gas_monai.runtime.weights import read_card
from gas_monai.slides.reader import open_slide
from gas_monai.tables.manifest import read_manifest
from gas_monai.tables.patients import Patients
from tests.samples import read_all, read_json, read_rows


@pytest.fixture(scope="module")
def tested(data, tmp_path_factory):
    return [e for e in read_manifest(write_manifest(data, tmp_path_factory.mktemp("quality"))) if e.split == "test"]


def share_called_poor(scorer, entries, column):
    return called_poor(scorer, entries)[:, scorer.columns.index(column)].mean()


def test_the_model_knows_none_of_the_test_patients(tested):
    patients = Patients(read_card(bundle_folder(ASSESSMENT)))
    assert patients.records and not patients.among(tested)


def test_ice_damage_is_found_and_intact_frozen_tissue_is_not(scorer, tested):
    damaged, intact = (
        [e for e in tested if (e.domain, e.cells["ice_crystals"]) == ("frozen", g)] for g in ("poor", "good")
    )
    assert share_called_poor(scorer, damaged, "ice_crystals") >= 0.85
    assert share_called_poor(scorer, intact, "ice_crystals") <= 0.1


def test_good_ffpe_is_seldom_poor(scorer, tested):
    assert share_called_poor(scorer, [entry for entry in tested if entry.domain == "ffpe"], "quality") <= 0.15


def test_the_real_out_of_focus_patch_is_poor_for_focus(scorer, data):
    sharp, blurred = scorer.score(read_all(data / f"focus/{name}.png", 0.5) for name in ("sharp", "blurred"))
    assert min(sharp["quality"], sharp["focus"]) > 0.5 > blurred["focus"]


def test_the_coarse_frozen_section_is_adequate_with_its_folds_found_and_one_count_of_blur(tested, data):
    slide = data / "slides/TCGA-CR-7395-01A-01-TS1.svs"
    (record,), (tiles,) = api.assess(slide, "out", mpp=1.0), api.tile(slide, "out", mpp=1.0)
    rows = {f"{slide.stem}-{2 * int(row['x'])}-{2 * int(row['y'])}": row for row in read_rows("out/scores.csv")}
    folded, flat = (
        [
            float(rows[e.file.stem]["folds"]) < 0.5
            for e in tested
            if e.cohort == slide.stem and e.cells["folds"] == grade
        ]
        for grade in ("poor", "good")
    )
    assert sum(folded) >= 0.85 * len(folded) and sum(flat) <= 0.3 * len(flat)
    assert record["verdict"] == "adequate" and record["poor_share"]["focus"] <= 0.15
    assert sum(float(row["focus"]) < 0.5 for row in rows.values()) == tiles["tiles"]["blurred"]
    outlines = [feature["properties"] for feature in read_json(f"out/{slide.stem}.faults.geojson")["features"]]
    outlined = sum(o["measurements"]["area_mm2"] for o in outlines if o["classification"]["name"] == "Folds")
    assert outlined == pytest.approx(record["fault_mm2"]["folds"], rel=0.05)


def test_none_of_the_worst_fields_is_bare_glass(scorer, data):
    tiling = scorer.tiler(open_slide(data / "slides/TCGA-CR-7395-01A-01-TS1.svs", 1.0))
    slivers = [region for region in tiling.regions if tiling.tissue_share(region) < 0.25]
    scores = score_slide(scorer, tiling, [*slivers, max(tiling.regions, key=tiling.tissue_share)])
    assert any(
        row[-1] < 0.5 and tiling.tissue_share(r) < 0.02 for r, row in zip(scores.regions, scores.scores, strict=True)
    )
    fields = worst_fields(scores, len(slivers))
    assert fields and all((field.outlined[..., 1] < 200).mean() > 0.05 for field in fields)
