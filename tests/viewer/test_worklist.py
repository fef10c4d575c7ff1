"""From the scanner to the list, with --watch and no command."""

import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from gas_monai.slides.phantom import draw_phantom
from gas_monai.viewer.library import slide_id
from gas_monai.viewer.worklist import case_of
from tests.dicom_series import write_series
from tests.processes import serving, wait_for
from tests.samples import save_image, tissue_field

VERDICT = re.compile("Adequate|Rescan|Recut")


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    return tmp_path_factory.mktemp("inbox")


@pytest.fixture(scope="module")
def client(inbox):
    with serving("serve", inbox, "--watch") as client:
        yield client


def row(tab, name):
    return tab.page.locator(".slide", has_text=name)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("2027-01-04/s27-00412 A1.svs", "S27-00412"),
        ("TCGA-CR-7395-01A-01-TS1.svs", "TCGA-CR-7395"),
        ("anna/HE1_a.svs", "anna"),
        ("P12_margin.ndpi", "P12"),
        ("IMG_2027_0104.jpg", "IMG_2027_0104"),
        ("20270104_1.ome.tif", "20270104_1"),
    ],
)
def test_slides_share_a_case_only_where_their_names_say_so(name, case):
    assert case_of(name) == case


def test_a_slide_is_checked_and_converted_once_it_is_fully_written(tab, client, inbox, slide, small_slide):
    long_name = f"S27-001 A2 {'left breast, superior margin, ' * 4}rescanned.tiff"
    tab.page.goto(client.link)
    expect(tab.text("No slides here")).to_be_visible()
    shutil.copy(small_slide, inbox / "S27-001 A1.tiff")
    (inbox / "S27-002 cut short.tiff").write_bytes(small_slide.read_bytes()[:30_000])
    content = slide.read_bytes()
    with (inbox / long_name).open("wb", buffering=0) as scanner:
        for start in range(0, len(content), step := len(content) // 8):
            scanner.write(content[start : start + step])
            time.sleep(0.5)
            (listed,) = (slide for slide in client.get("/api/slides").json() if slide["name"] == long_name)
            assert listed["is_arriving"] and listed.get("verdict", {"state": "none"})["state"] == "none"
    for name in ("A1", "A2"):
        expect(row(tab, name)).to_contain_text(VERDICT)
        expect(row(tab, name)).to_contain_text("✓ Converted")
    expect(row(tab, "cut short")).to_contain_text(re.compile("Damaged.*just now"))
    assert [name[:10] for name in tab.page.locator(".slide b").all_inner_texts()] == [
        *("S27-001 A2", "S27-001 A1", "S27-002 cu")
    ]
    assert tab.page.locator(".case h2").all_inner_texts() == ["S27-001", "S27-002"]
    assert tab.text(long_name).evaluate("name => name.parentNode.scrollWidth <= name.parentNode.clientWidth")
    tab.snap("list")
    row(tab, "A2").click()
    expect(tab.page.locator(".verdict")).to_contain_text(VERDICT)
    expect(tab.page.get_by_role("button", name="Show whole slide")).to_be_visible()


def test_each_refused_upload_keeps_its_line_and_a_drop_asks_for_a_missing_scale(tab, client):
    tab.page.goto(client.link)
    for name in ("notes.txt", "text.svs"):
        Path(name).write_text("no slide")
    tab.page.locator("input[type=file]").set_input_files(["notes.txt", "text.svs"])
    dropped = tab.page.evaluate_handle(
        "bytes => { const t = new DataTransfer();"
        "t.items.add(new File([new Uint8Array(bytes)], '<img src=x onerror=alert(1)>.png')); return t; }",
        list(save_image("a.png", tissue_field(256)).read_bytes()),
    )
    tab.page.dispatch_event(".page", "drop", {"dataTransfer": dropped})
    tab.labelled("µm per pixel").fill("0.25")
    tab.press("Save scale")
    expect(row(tab, "<img src=x")).to_contain_text("0.250 µm/px")
    expect(tab.page.locator(".transfer")).to_contain_text(["notes.txt: only", "text.svs: is not a slide"])
    assert "token" not in tab.page.url


def test_a_dicom_series_uploaded_file_by_file_is_one_slide(tab, client, inbox):
    pixels = draw_phantom(1024, 768, seed=3).pixels
    tab.page.goto(client.link)
    tab.page.locator("input[type=file]").set_input_files(write_series(Path("series"), pixels))
    expect(row(tab, "a.dcm")).to_contain_text(re.compile("0.500 µm/px.*Converted"))
    assert row(tab, ".dcm").count() == 1 and tab.page.locator(".transfer").count() == 0
    assert sorted(file.name for file in inbox.glob("*.dcm")) == ["a.dcm", "b.dcm", "c.dcm"]

    form = {"stage": "frozen", "diagnosis": "benign", "confidence": 2}
    client.post(f"/api/slides/{slide_id('b.dcm')}/reads?reader=Li", json=form).raise_for_status()
    (inbox / "a.dcm").unlink()
    wait_for(lambda: "b.dcm" in client.get("/api/slides").text)
    tab.open(client, "x=256&y=192&mag=20", "Li", "c.dcm")
    expect(tab.text("Saved: benign")).to_be_visible()
    left = int(tab.page.locator(".stage").bounding_box()["width"]) // 2 - 200
    assert np.abs(tab.settled(left, 400) - pixels[261:461, 312:712]).mean() < 6


def test_a_job_that_waits_says_why_and_can_be_cancelled(tab, client, inbox, small_slide):
    shutil.copy(small_slide, inbox / "waiting.tiff")
    job = {"state": "waiting", "done": 0, "total": 0, "problem": "", "waits_for": "model"}

    def stalled(route):
        job["state"] = "cancelled" if route.request.method == "DELETE" else job["state"]
        route.fulfill(json=job)

    tab.page.route("**/jobs/quality*", stalled)
    tab.open(client, "overlay=quality", name="waiting.tiff")
    expect(tab.text("Loading the model")).to_be_visible()
    job["waits_for"] = "jobs"
    section = tab.page.locator("section", has_text="Overlay")
    expect(section).to_contain_text("Queued behind another job")
    tab.press("Cancel", section)
    expect(section.get_by_role("button", name="None")).to_have_attribute("aria-pressed", "true")
    (inbox / "waiting.tiff").unlink()
