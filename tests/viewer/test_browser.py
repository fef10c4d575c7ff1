import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Error, expect

from gas_monai.viewer.library import slide_id
from tests.browser import chromium
from tests.processes import serving, wait_for
from tests.samples import save_image, tissue_field

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    try:
        with chromium() as browser:
            yield browser
    except Error:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs Chromium: install it, or run `playwright install chromium`")


@pytest.fixture
def page(browser):
    """At laptop size. A script error, or a request to any other host, fails the test."""
    page, trouble = browser.new_page(viewport={"width": 1366, "height": 700}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on(
        "request",
        lambda request: re.match(r"(blob:)?http://127\.0\.0\.1|data:", request.url) or trouble.append(request.url),
    )
    yield page
    page.close()
    assert trouble == []


def open_slide(page, client, reader=None):
    page.goto(client.link)
    if reader:
        sign_in(page, reader)
    page.get_by_title("frozen.tiff").click()
    wait_for(lambda: stage(page).std() > 15)


def sign_in(page, reader):
    page.get_by_label("Reader").fill(reader)
    page.keyboard.press("Enter")


def stage(page, left=300, width=400):
    return np.asarray(
        Image.open(io.BytesIO(page.screenshot(clip={"x": left, "y": 250, "width": width, "height": 200})))
    )[..., :3].astype(int)


def settled(page):
    shots = [stage(page)]
    wait_for(lambda: page.wait_for_timeout(400) or shots.append(stage(page)) or np.array_equal(*shots[-2:]))
    return shots[-1]


def press(page, name):
    page.get_by_role("button", name=name, exact=name != "Show original").click()


def snap(page, name):
    """GAS_SCREENSHOTS names a folder in which to keep pictures to look at."""
    if folder := os.environ.get("GAS_SCREENSHOTS"):
        page.wait_for_timeout(800)
        page.screenshot(path=Path(folder) / f"{name}.png")


def convert_by_click(page):
    press(page, "Convert")
    page.mouse.click(500, 350)


def test_upload_by_drop_asks_for_a_missing_scale(page, client):
    page.goto(client.link)
    expect(page.get_by_text("<img src=x onerror=alert(1)>")).to_be_visible()
    assert "token" not in page.url
    content = list(save_image("a.png", tissue_field(256)).read_bytes())
    dropped = page.evaluate_handle(
        "bytes => { const t = new DataTransfer();"
        "t.items.add(new File([new Uint8Array(bytes)], 'dropped.png')); return t; }",
        content,
    )
    page.dispatch_event(".page", "drop", {"dataTransfer": dropped})
    page.get_by_label("µm per pixel").fill("0.25")
    press(page, "Save scale")
    expect(page.locator(".card", has_text="dropped.png")).to_contain_text("0.250 µm/px")
    snap(page, "list")


def test_zoom_and_a_link_that_restores_the_view(page, client):
    open_slide(page, client)
    press(page, "40×")
    expect(page.get_by_label("Magnification")).to_have_text("40×")
    expect(page.locator(".scale")).to_have_text("20 µm")
    page.keyboard.press("4")
    page.keyboard.press("ArrowLeft")
    page.wait_for_url(re.compile(r"mag=20\.00"))
    view = settled(page)
    page.reload()
    expect(page.get_by_label("Magnification")).to_have_text("20×")
    assert np.abs(settled(page) - view).mean() < 3


def test_a_click_converts_in_place_with_a_label_and_the_original_is_one_key_away(page, client):
    open_slide(page, client)
    press(page, "20×")
    original, label = settled(page), page.get_by_text("SYNTHETIC")
    expect(label).to_be_hidden()
    convert_by_click(page)
    expect(label).to_be_visible()
    generated = settled(page)
    assert np.abs(generated - original).mean() > 3
    assert np.corrcoef(generated[..., 0].ravel(), original[..., 0].ravel())[0, 1] > 0.8
    snap(page, "converted")
    page.keyboard.press("o")
    expect(label).to_be_hidden()
    assert np.array_equal(settled(page), original)

    press(page, "Swipe")
    swiped = settled(page)
    assert np.array_equal(swiped[:, :200], original[:, :200]) and np.array_equal(swiped[:, 260:], generated[:, 260:])
    snap(page, "swipe")
    press(page, "Side by side")
    page.keyboard.press("o")
    page.keyboard.press("ArrowRight")
    wait_for(lambda: np.abs(stage(page, 100, 300) - stage(page, 100 + 528, 300)).mean() < 3)
    page.keyboard.press("o")
    wait_for(lambda: np.abs(stage(page, 100, 300) - stage(page, 100 + 528, 300)).mean() > 3, seconds=20)
    snap(page, "side")


def test_a_drag_converts_a_region_and_the_whole_slide_can_follow(page, client):
    open_slide(page, client)
    page.keyboard.press("c")
    with page.expect_request(re.compile("generated.jpg")) as sent:
        page.mouse.move(300, 200)
        page.mouse.down()
        page.mouse.move(500, 300, steps=4)
        page.mouse.up()
    width, height = (int(re.search(f"{side}=(\\d+)", sent.value.url)[1]) for side in ("width", "height"))
    assert width == pytest.approx(2 * height, abs=6)
    expect(page.get_by_text("SYNTHETIC")).to_be_visible()
    snap(page, "dragged")
    press(page, "Convert whole slide")
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.suggested_filename == "frozen-synthetic.tiff"
    snap(page, "whole")


@pytest.mark.parametrize(
    ("overlay", "text"),
    [
        ("Tissue", "mm² of tissue"),
        ("Change", "tiles are flagged"),
        ("Quality", "Click a tile"),
        ("Class", "Probability"),
    ],
)
def test_overlays(page, client, overlay, text):
    open_slide(page, client)
    plain = settled(page)
    press(page, overlay)
    expect(page.get_by_text(text)).to_be_visible()
    assert np.abs(settled(page) - plain).mean() > 10
    if overlay == "Quality":
        page.mouse.click(420, 450)
        wait_for(lambda: page.get_by_alt_text("Grad-CAM").evaluate("image => image.naturalWidth") == 1024)
    snap(page, overlay)


def save_read(page, title, diagnosis, confidence):
    form = page.get_by_role("form", name=title)
    for name in (diagnosis, confidence, "Save read"):
        form.get_by_role("button", name=name).click()
    expect(form).to_contain_text(f"Saved: {diagnosis}")


def test_both_studies_survive_a_killed_server(page, served, tmp_path):
    folder = shutil.copytree(served, tmp_path / "copy")
    options = "--reference", folder / "reference.csv"
    with serving("serve", folder, *options) as client:
        open_slide(page, client, "<b>Dr Li")
        convert_by_click(page)
        press(page, "Cancel")
        snap(page, "first-read")
        save_read(page, "1. Frozen view", "benign", "1 low")
        page.mouse.click(500, 350)
        expect(page.get_by_text("Locked", exact=True)).to_be_visible()
        snap(page, "second-read")
        save_read(page, "2. After conversion", "malignant", "3 high")
        page.get_by_role("link", name="Studies").click()
        page.get_by_role("link", name="Start or resume").click()
        for position in (1, 2, 3):
            expect(page.get_by_text(f"Patch {position} of 8")).to_be_visible()
            page.keyboard.press("2")
        expect(page.get_by_text("Patch 4 of 8")).to_be_visible()
        assert "synthetic" not in page.content().lower()
        snap(page, "trial")

    with serving("serve", folder, *options) as client:
        page.goto(f"{client.link}#/slide/{slide_id('frozen.tiff')}")
        sign_in(page, "<b>Dr Li")
        expect(page.get_by_text("Saved: malignant, confidence 3")).to_be_visible()
        page.get_by_role("link", name="Reads").click()
        expect(page.get_by_role("row", name="<b>Dr Li")).to_contain_text("1.00 → 3.00")
        snap(page, "reads")
        page.goto(f"{client.base_url}/#/study/1")
        for position in range(4, 9):
            expect(page.get_by_text(f"Patch {position} of 8")).to_be_visible()
            page.get_by_role("button", name="Generated").click()
        page.get_by_role("link", name="See the results").click()
        expect(page.get_by_role("row", name="<b>Dr Li")).to_contain_text(["50%", "50%"])
        snap(page, "studies")
