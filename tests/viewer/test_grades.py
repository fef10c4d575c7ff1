import io
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from gas_monai import api
from gas_monai.bundle import ASSESSMENT, Bundle
from gas_monai.slides.phantom import save_slide
from tests.processes import serving, wait_for
from tests.samples import read_all, read_json, save_image, tissue_field
from tests.viewer.helpers import rows_of

CRITERIA = ["ice_crystals", "folds", "staining", "focus"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Five patients' slides, each with a sharp and a blurred tile, and one that is generated."""
    folder = tmp_path_factory.mktemp("grading")
    for number in range(5):
        sharp = tissue_field(seed=number)
        save_image(folder / f"P{number}_A.png", np.hstack([sharp, cv2.GaussianBlur(sharp, (0, 0), 4)]))
    save_slide(folder / ".source.tiff", tissue_field(seed=9))
    api.convert(folder / ".source.tiff", folder / "generated.tiff")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serving("serve", folder, "--mpp", 0.5) as client:
        client.post("/api/grades/search", params={"reader": "anyone"})
        wait_for(lambda: state_of(client, "anyone")["search"]["state"] == "done")
        yield client


def state_of(client, reader):
    return client.get("/api/grades/next", params={"reader": reader}).json()


def grade_all(client, reader, judge):
    """Returns the pixels of the tiles, in the order shown."""
    state, seen = state_of(client, reader), []
    while tile := state["tile"]:
        Path("tile.png").write_bytes(client.get(f"/api/grades/{tile['id']}/tile.png").content)
        seen.append(read_all("tile.png", 0.5))
        grades = dict.fromkeys(tile["criteria"], "good") | judge(seen[-1], len(seen))
        state = client.post(
            f"/api/grades/{tile['id']}", params={"reader": reader}, json={"grades": grades, "is_done": True}
        ).json()
    return seen


def by_sharpness(pixels, _):
    return {"focus": "good" if cv2.Laplacian(pixels, cv2.CV_32F).var() > 30 else "poor"}


def test_grades_come_least_certain_first_and_export_a_manifest_that_trains(client, scorer):
    seen = grade_all(client, "=Grader A", by_sharpness)
    certainty = np.abs(np.asarray(scorer.score(seen))[:, :4] - 0.5).min(1)
    assert len(seen) == 10 and (np.diff(certainty) > -0.01).all()

    grade_all(
        client, "Grader B", lambda pixels, count: by_sharpness(pixels, count) | {"folds": ["good", "poor"][count == 1]}
    )
    pairs = client.get("/api/grades/summary").json()["agreement"]
    found = {
        row["criterion"]: (row["tiles"], row["observed"], row["kappa"])
        for row in pairs
        if row["graders"] == ["=Grader A", "Grader B"]
    }
    assert (found["focus"], found["folds"][:2], found["staining"]) == ((10, 1, 1), (10, 0.9), (10, 1, None))

    Path("grades.csv").write_bytes(client.get("/api/grades.csv").content)
    rows = rows_of(Path("grades.csv").read_text("utf-8-sig"))
    assert sorted(row["case_id"] for row in rows) == sorted(f"P{number}" for number in [*range(5)] * 2)
    assert sorted(row["folds"] for row in rows) == ["", *["good"] * 9] and "=Grader A, Grader B" in rows[0]["graded_by"]
    Bundle(ASSESSMENT, ["train.json"], dataset_dir="grades.csv", output_dir="new", depth=3, epochs=1).run()
    assert api.load_scorer("new").criteria == ["focus"]

    zipfile.ZipFile(io.BytesIO(client.get("/api/grades.zip").content)).extractall("unpacked")
    shutil.move("unpacked", "moved")
    Bundle(ASSESSMENT, ["train.json", "fine_tune.json"], dataset_dir="moved", output_dir="tuned", epochs=1).run()
    card = read_json("tuned/model.json")
    assert (card["network"]["criteria"], card["focus"], card["fine_tuned_from"]) == (
        CRITERIA,
        "learned",
        scorer.weights_sha256,
    )


def test_a_grade_needs_a_name_a_tile_and_a_criterion(client):
    tile = state_of(client, "anyone")["tile"]["id"]
    for path, reader, grades, status in (
        (tile, "", {}, 422),
        (10**6, "anyone", {}, 404),
        (tile, "anyone", {"smoker": "poor"}, 422),
        (tile, "anyone", {"focus": "fair"}, 422),
    ):
        answer = client.post(f"/api/grades/{path}", params={"reader": reader}, json={"grades": grades, "is_done": True})
        assert answer.status_code == status
    assert state_of(client, "anyone")["previous"] is None


def test_keys_save_at_once_survive_a_reload_and_are_undone(tab, client):
    page = tab.page
    page.goto(client.link + "#/grade")
    page.get_by_label("Reader").fill("Grader C")
    page.keyboard.press("Enter")
    frame, folds = page.locator(".graded-tile[data-tile]"), page.get_by_role("button", name="Folds")
    first = frame.get_attribute("data-tile")
    page.keyboard.press("2")
    wait_for(lambda: state_of(client, "grader  c")["grades"] == {"folds": "poor"})
    page.reload()
    expect(folds).to_have_attribute("aria-pressed", "true")
    folds.click()
    folds.click()  # it now has the focus, and Space must not press it again
    page.wait_for_timeout(300)
    page.keyboard.press("Space")
    expect(page.get_by_text("You have graded 1 tile.")).to_be_visible()
    assert frame.get_attribute("data-tile") != first and state_of(client, "Grader C")["grades"] == {}
    assert {"name": "Grader C", "tiles": 1} in client.get("/api/grades/summary").json()["graders"]
    page.keyboard.press("u")
    expect(frame).to_have_attribute("data-tile", first)
    expect(folds).to_have_attribute("aria-pressed", "false")
    assert "Grader C" not in client.get("/api/grades.csv").text
