import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gas_monai import api
from gas_monai.assessment import triage as triaging
from gas_monai.assessment.fault_map import CellGrid
from gas_monai.assessment.labels import FAULTS
from gas_monai.assessment.slide_scores import score_slide
from gas_monai.assessment.verdict import TOGETHER, VERDICTS, VerdictRules
from gas_monai.bundle import ASSESSMENT, bundle_folder
from gas_monai.data.bags import read_bag
from gas_monai.errors import GasError
from gas_monai.files import write_json
from gas_monai.geometry import Region, TileGrid
from gas_monai.slides.filters import TileFilter, Verdict
from gas_monai.slides.phantom import save_slide
from gas_monai.slides.reader import open_slide
from gas_monai.slides.tissue import Tissue
from tests.faulty import ICY, blurred, icy, sound_section
from tests.samples import PLANTED_ENCODER, edit, read_all, read_json, read_rows, save_image, tissue_field

RULES = VerdictRules().for_criteria(FAULTS)
SHARES = st.fixed_dictionaries(dict.fromkeys([*FAULTS, TOGETHER], st.floats(0, 1)))
NONE = dict.fromkeys([*FAULTS, TOGETHER], 0.0)


@pytest.mark.parametrize(
    ("shares", "verdict", "reason"),
    [
        ({}, "adequate", "No fault was found."),
        ({"folds": 0.14}, "adequate", "Every fault is under its limit: folds 14%."),
        ({"focus": 0.2}, "rescan", "Blur in 20% of the tissue (limit 20%)."),
        ({"focus": 0.9, "folds": 0.16}, "recut", "Folds in 16% of the tissue (limit 15%). Blur in 90%"),
        ({"ice_crystals": 0.3, "staining": 0.25, TOGETHER: 0.55}, "recut", "Faults together in 55%"),
        ({"focus": None}, "adequate", "No fault was found. Focus cannot be judged"),
    ],
)
def test_the_verdict_and_its_reason(shares, verdict, reason):
    found = RULES(NONE | shares)
    assert found.verdict == verdict and found.reason.startswith(reason)


@given(SHARES, SHARES)
def test_more_damage_never_gives_a_milder_verdict(some, more):
    worse = {name: max(some[name], more[name]) for name in some}
    assert VERDICTS.index(RULES(worse).verdict) >= VERDICTS.index(RULES(some).verdict)
    assert (RULES(some).severity >= 1) == (RULES(some).verdict != "adequate")


@pytest.mark.parametrize("limits", [{"folds": 15}, {"folds": "0.1"}, {"fold": 0.1}, {"focus": 0.1}])
def test_a_limit_that_could_not_work_is_refused(limits):
    with pytest.raises(GasError, match=next(iter(limits))):
        VerdictRules(recut=limits).for_criteria(FAULTS)


@given(st.integers(20, 1500), st.integers(20, 1500), st.sampled_from([8.0, 11.3, 30.0]), st.integers(0, 99))
def test_cells_hold_the_tissue_and_outlines_hold_the_poor_cells(width, height, overview_mpp, seed):
    rng, grid = np.random.default_rng(seed), TileGrid(Region(0, 0, width, height), 0.5, (0.5, 0.5))
    mask = np.ones([max(round(side * 0.5 / overview_mpp), 1) for side in (height, width)], bool)
    tissue = Tissue(np.zeros((*mask.shape, 3), np.uint8), mask, overview_mpp, (240, 240, 240))
    cells, regions = CellGrid(grid, tissue, 16), list(grid.bounds.split(512))
    edge_mm2 = (width + height) * 0.5 * overview_mpp / 1e6
    assert cells.tissue.sum() * cells.cell_mm2 == pytest.approx(width * height * 0.25 / 1e6, abs=edge_mm2)
    maps = np.kron(rng.random((len(regions), 2, 2)) < 0.5, np.full((8, 8), 255, np.uint8))
    poor = sum(
        (cells.tissue[cells.cells(region)] * values / 255).sum() for region, values in zip(regions, maps, strict=True)
    )
    polygons = cells.polygons(regions, maps)
    assert sum(map(cells.area_mm2, polygons)) == pytest.approx(poor * cells.cell_mm2, abs=0.002 + edge_mm2)
    assert all(((ring >= 0) & (ring <= (width, height))).all() for polygon in polygons for ring in polygon)


@pytest.mark.parametrize("mpp", [0.5, 0.25])
def test_a_fault_is_outlined_where_it_lies_with_its_area(gas, mpp):
    zoom = round(0.5 / mpp)
    gas(
        "assess",
        save_slide(Path("a.tiff"), cv2.resize(icy(sound_section()), None, fx=zoom, fy=zoom), mpp),
        "-o",
        "out",
    )
    found, truth = np.zeros((2, 1024, 1536), np.uint8)
    truth[ICY.within(Region(0, 0, 1536, 1024))] = 1
    outlines = [
        f
        for f in read_json("out/a.faults.geojson")["features"]
        if f["properties"]["classification"]["name"] == "Ice crystals"
    ]
    for feature in outlines:
        rings = feature["geometry"]["coordinates"]
        assert feature["properties"]["objectType"] == "annotation" and all(ring[0] == ring[-1] for ring in rings)
        cv2.fillPoly(found, [np.array(ring, np.int32) // zoom for ring in rings], 1)
    assert (found & truth).sum() / (found | truth).sum() > 0.75
    (row,) = read_rows("out/summary.csv")
    assert float(row["ice_crystals_mm2"]) == pytest.approx(ICY.area * 0.25 / 1e6, rel=0.2) and row["verdict"] == "recut"
    picture = read_all("out/a.ice_crystals.png", 0.5)
    assert (picture == (0, 200, 255)).all(2).sum() > 1000 and not (picture == (255, 225, 0)).all(2).any()


def test_the_limits_in_the_bundle_decide_and_a_rerun_follows_them(gas, work):
    slide = save_slide(Path("a.tiff"), blurred(sound_section()))
    assert "RESCAN" in gas("assess", slide, "-o", "out", "--bundles", work).out
    edit(work, ASSESSMENT, "inference.json", {"verdict#rescan": {"focus": 0.9}})
    gas("assess", slide, "-o", "out", "--bundles", work)
    assert [row["verdict"] for row in read_rows("out/summary.csv")] == ["adequate"]


@pytest.mark.parametrize("sigma", [0, 0.5, 1, 1.5, 2, 4])
@pytest.mark.parametrize(("mpp", "noise"), [(0.5, 0), (0.5, 4), (1.0, 0)])
def test_poor_focus_is_what_the_tile_filter_calls_blurred(scorer, sigma, mpp, noise):
    scan = cv2.resize(tissue_field(), None, fx=0.5 / mpp, fy=0.5 / mpp, interpolation=cv2.INTER_AREA)
    scan = cv2.GaussianBlur(scan, (0, 0), sigma) if sigma else scan
    scan = np.clip(scan + np.random.default_rng(0).normal(0, noise, (*scan.shape[:2], 1)), 0, 255).astype(np.uint8)
    is_poor = scorer.score(scan, mpp)[0]["focus"] < 0.5
    assert is_poor == (TileFilter()(open_slide(scan, mpp).read(Region(0, 0, 512, 512)), mpp) is Verdict.BLURRED)
    assert is_poor == (sigma == 4) or 0 < sigma < 4


def test_a_sharp_edge_of_tissue_on_tinted_glass_is_not_blurred():
    tile = np.full((512, 512, 3), 243, np.uint8)
    tile[:, :100] = tissue_field()[:, :100]
    assert TileFilter()((tile * (0.97, 0.82, 0.92)).astype(np.uint8)) is Verdict.KEPT


def test_a_learned_focus_is_left_empty_on_a_coarse_scan_and_kept_out_of_quality(gas):
    shutil.copytree(bundle_folder(ASSESSMENT) / "models", "taught")
    write_json(Path("taught/model.json"), read_json("taught/model.json") | {"focus": "learned"})
    gas(
        "case", save_image("a.png", sound_section()[::3, ::3]), "--mpp", 1.5, "-o", "out", "--quality-weights", "taught"
    )
    for row in read_rows("out/a.scores-frozen.csv"):
        assert row["focus"] == "" and row["quality"] == min((row[name] for name in FAULTS[:3]), key=float)
    assert "Cannot be judged" in Path("out/a.html").read_text()
    assert api.assess_image(sound_section()[::3, ::3], 1.5, weights="taught")["focus"] is None


def test_triage_stops_early_on_a_plain_slide_and_goes_on_near_a_limit(scorer, monkeypatch):
    monkeypatch.setattr(triaging, "_FIRST_TILES", 6)
    rows = np.tile(sound_section(), (2, 2, 1))
    plain = triaging.triage(scorer, scorer.tiler(open_slide(icy(rows, Region(0, 0, 3072, 2048)), 0.5)))
    assert (plain.verdict, plain.tiles_scored, plain.is_close) == ("recut", 6, False)
    rows[:512, :2560] = cv2.GaussianBlur(rows[:512, :2560], (0, 0), 4)
    tiling = scorer.tiler(open_slide(rows, 0.5))
    close, whole = triaging.triage(scorer, tiling), score_slide(scorer, tiling, tiling.regions).verdict
    assert (close.verdict, close.reason, close.tiles_scored) == ("rescan", whole.reason, 24)


def test_skip_poor_leaves_the_icy_tiles_out_of_a_bag(gas):
    slide = save_slide(Path("a.tiff"), icy(sound_section()))
    gas("features", slide, "-o", "bags", "--encoder", PLANTED_ENCODER)
    assert len(read_bag(Path("bags/a.h5")).coords) == 6
    gas("features", slide, "-o", "bags", "--encoder", PLANTED_ENCODER, "--skip-poor")
    assert read_bag(Path("bags/a.h5")).coords.tolist() == [[1024, 0], [1024, 512]]
