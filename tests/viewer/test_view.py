"""In a browser: the view never misleads, and nothing on screen is lost."""

import re
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gas_monai.slides.marks import is_synthetic
from gas_monai.viewer.library import slide_id
from tests.samples import read_all
from tests.viewer.pages import AT_20X, FIELD, difference

GENERATED = re.compile(r"generated\.jpg|/converted/")
PANE_PX = 524  # from a place in the left pane of Side by side to the same in the right


def kept(tab, key):
    return parse_qs(tab.page.evaluate("location.hash").partition("?")[2]).get(key, [""])[0]


def test_a_click_converts_in_place_with_a_label_and_the_original_is_one_key_away(tab, client):
    tab.open(client)
    original = tab.settled()
    expect(tab.synthetic).to_be_hidden()
    tab.press("Convert")
    tab.page.mouse.click(500, 350)
    expect(tab.synthetic).to_be_visible()
    generated = tab.settled()
    assert f"fields={kept(tab, 'fields')}" == FIELD and difference(generated, original) > 3
    assert np.corrcoef(generated[..., 1].ravel(), original[..., 1].ravel())[0, 1] > 0.9
    tab.snap("converted")
    tab.keys("o")
    expect(tab.synthetic).to_be_hidden()
    assert np.array_equal(tab.settled(), original)

    tab.press("Swipe")
    swiped = tab.settled()
    assert np.array_equal(swiped[:, :200], original[:, :200]) and np.array_equal(swiped[:, 260:], generated[:, 260:])
    label = tab.page.locator(".main-pane").get_by_text("Original")
    expect(label).to_be_visible()
    tab.drag((523, 400), (0, 400))
    expect(label).to_be_hidden()
    expect(tab.synthetic).to_be_visible()


def test_labels_follow_the_pixels_in_view(tab, client):
    tab.open(client, "x=300&y=400&mag=40&fields=512,512,256,512")
    expect(tab.synthetic).to_have_text("SYNTHETIC inside the blue outline")
    for _ in range(4):
        tab.keys("ArrowRight")
    expect(tab.synthetic).to_be_hidden()
    tab.press("Side by side")
    expect(tab.text("Nothing is converted here")).to_be_visible()
    assert difference(tab.settled(100, 300), tab.pixels(100 + PANE_PX, 300)) > 50


def test_the_two_panes_move_as_one_whichever_was_touched(tab, client):
    tab.open(client, f"{AT_20X}&live=1&compare=side&original=1")
    before = tab.settled(100, 300)
    moves = (
        lambda: tab.drag((300, 300), (220, 340)),
        lambda: (tab.page.mouse.click(200, 300), tab.press("40×")),
        lambda: tab.page.locator(".navigator").click(position={"x": 40, "y": 55}),
        lambda: (tab.page.mouse.move(200, 300), tab.page.mouse.wheel(0, 200)),
    )
    for move in moves:
        move()
        tab.until(lambda before=before: difference(tab.pixels(100, 300), before) > 3)
        before = tab.settled(100, 300)
        assert difference(before, tab.pixels(100 + PANE_PX, 300)) < 1
    tab.keys("5")
    expect(tab.page.locator(".scale")).to_have_text("20 µm")
    tab.keys("o")
    assert difference(tab.settled(100, 300), tab.pixels(100 + PANE_PX, 300)) > 3
    tab.snap("side")


def test_live_converts_what_comes_into_view_and_fields_have_no_limit(tab, client):
    tab.open(client, "x=300&y=400&mag=40")
    tab.press("Live")
    for _ in range(6):
        tab.keys("ArrowRight")
    generated = tab.settled()
    expect(tab.synthetic).to_have_text("SYNTHETIC · FFPE-like, generated")
    tab.keys("l")
    assert difference(tab.settled(), generated) > 3

    fields = "_".join(f"{802 + 20 * column},{676 + 20 * row},20,20" for row in range(10) for column in range(20))
    tab.open(client, f"{AT_20X}&live=1")
    live = tab.settled()
    tab.open(client, f"{AT_20X}&fields={fields}")
    expect(tab.synthetic).to_be_visible()
    assert difference(tab.settled()[5:-5, 5:-5], live[5:-5, 5:-5]) < 0.5


def test_a_conversion_that_finishes_late_obeys_show_original_and_clear(tab, client):
    tab.open(client, f"{AT_20X}&tool=convert")
    original = tab.settled()
    with tab.holding(GENERATED) as held:
        tab.drag((200, 200), (800, 500))
        tab.until(lambda: held)
        assert [int(side) for side in kept(tab, "fields").split(",")[2:]] == [600, 300]
        tab.press("Clear")
    assert np.array_equal(tab.settled(), original)
    with tab.holding(GENERATED) as held:
        tab.page.mouse.click(500, 350)
        tab.until(lambda: held)
        tab.press("Show original")
    tab.press("Convert whole slide")
    with tab.page.expect_download() as download:
        tab.press("Download")
    assert download.value.suggested_filename == "frozen-synthetic.tiff" and kept(tab, "whole")
    assert np.array_equal(tab.settled(), original)
    expect(tab.synthetic).to_be_hidden()
    tab.keys("o")
    assert difference(tab.settled(), original) > 3


@pytest.mark.parametrize("tiles", [re.compile("/tiles/0/"), GENERATED], ids=["frozen", "generated"])
def test_tiles_that_fail_are_marked_and_asked_for_again(tab, client, tiles):
    tab.page.route(tiles, lambda route: route.abort())
    tab.open(client, AT_20X + "&live=1" * (tiles is GENERATED))
    expect(tab.text("The hatched areas did not load. The server does not answer.")).to_be_visible()
    hatched = tab.pixels()
    tab.snap("failed")
    tab.page.unroute(tiles)
    expect(tab.text("The hatched areas did not load.")).to_be_hidden()
    mended = tab.settled()
    tab.page.reload()
    tab.wait_for_slide()
    assert difference(mended, hatched) > 10 and tab.until(lambda: difference(mended, tab.settled()) < 1)


def test_the_address_keeps_the_view_through_a_reload_back_a_name_and_a_link(tab, new_tab, client):
    tab.open(client, "")
    for name in ("20×", "Swipe", "Tissue", "Convert"):
        tab.press(name)
    expect(tab.text("mm² of tissue")).to_be_visible()
    tab.keys("ArrowLeft")
    tab.settled()
    tab.page.mouse.click(600, 350)
    expect(tab.synthetic).to_be_visible()
    view, link = tab.settled(), tab.page.url

    def is_restored(tab):
        expect(tab.synthetic).to_be_visible()
        expect(tab.text("mm² of tissue")).to_be_visible()
        return difference(tab.settled(), view) < 3

    tab.page.reload()
    assert is_restored(tab)
    tab.go("Reads")
    tab.page.go_back()
    assert is_restored(tab)
    tab.sign_in("Keeper")
    tab.answer("That was me")
    assert is_restored(tab)

    other = new_tab()
    other.page.goto(link.replace("/#", "/?token=old#"))
    expect(other.text("That link is out of date")).to_be_visible()
    other.snap("sign-in")
    other.page.goto(client.link)
    other.answer("Cancel")
    expect(other.synthetic).to_be_hidden()
    other.press("Show the converted view")
    other.answer("Go on without a name")
    assert is_restored(other)


@pytest.mark.parametrize(
    ("overlay", "text"),
    [("Tissue", "mm² of tissue"), ("Change", "tiles are flagged"), ("Quality", "All faults"), ("Class", "attention")],
)
def test_overlays_outlast_a_failed_request_and_leave_the_keys_working(tab, client, overlay, text):
    tab.open(client, "")
    plain = tab.settled(0, 1000)
    tab.page.route("**/jobs/*", lambda route: route.abort(), times=3)
    tab.press(overlay)
    expect(tab.text(text).first).to_be_visible()
    assert difference(tab.settled(0, 1000), plain) > 0  # not by much, since only what is of note is drawn
    tab.snap(overlay)
    tab.labelled("Opacity").click()
    tab.keys("5")
    expect(tab.labelled("Magnification")).to_have_text("40×")
    before = tab.until(lambda: kept(tab, "x"))
    tab.keys("ArrowLeft")
    assert tab.until(lambda: float(kept(tab, "x")) < float(before))


def test_grad_cam_is_large_has_its_own_key_and_never_lags_the_criterion(tab, client):
    tab.open(client, "overlay=quality&criterion=folds")
    expect(tab.text("All faults")).to_be_visible()
    tab.page.mouse.click(420, 450)
    panel = tab.page.get_by_role("region", name="Grad-CAM")
    expect(panel.get_by_role("img")).to_have_attribute("alt", re.compile("Folds"))
    assert panel.get_by_role("img").bounding_box()["width"] > 600
    expect(panel).to_contain_text("most evidence of the fault")
    tab.snap("grad-cam")
    with tab.holding(re.compile("explanation.*ice")):
        tab.page.get_by_role("button", name="Ice crystals").click()
        expect(panel.get_by_role("img")).to_have_count(0)
    expect(panel.get_by_role("img")).to_have_attribute("alt", re.compile("Ice"))


def test_the_ruler_and_a_snapshot_with_its_scale_bar_and_mark(tab, client):
    tab.open(client, f"{AT_20X}&tool=ruler")
    tab.drag((200, 500), (600, 200))
    expect(tab.labelled("Ruler")).to_have_text("250 µm")
    for is_generated in (False, True):
        on_screen = tab.settled()
        with tab.page.expect_download() as download:
            tab.press("Snapshot")
        download.value.save_as(path := Path(download.value.suggested_filename))
        Image.open(path).verify()
        picture = read_all(path, 0.5).astype(int)
        has_red_label = np.abs(picture[12:18, 12:18] - (198, 42, 28)).max() < 3
        assert (is_synthetic(path), has_red_label, "synthetic" in path.name) == (is_generated,) * 3
        assert difference(picture[250 - 46 : 450 - 46, 300:700], on_screen) < 1
        # 50 µm at 0.5 µm/px.
        assert (picture[620:642, :130].max(2) < 60).sum(1).max() == 100
        tab.keys("l")
    uploaded = client.put("/api/slides", params={"name": "snapshot.png"}, content=path.read_bytes()).json()
    client.get(f"/api/slides/{uploaded['id']}/thumbnail.jpg?reader=Colleague")
    assert client.get(f"/api/slides/{slide_id('frozen.tiff')}/reads?reader=Colleague").json()["locked"]


def test_a_corrected_scale_keeps_the_tissue_in_view_and_back_closes_its_dialog(tab, client):
    tab.open(client, "x=400&y=250&mag=20", name="=small <img src=x onerror=alert(1)>.tiff")
    before = tab.settled()
    tab.press("Scale…")
    expect(tab.dialog).to_contain_text("states 0.500 µm/px")
    tab.labelled("µm per pixel").fill("0.125")
    tab.press("Save scale")
    expect(tab.labelled("Magnification")).to_have_text("80×")
    assert difference(tab.settled(), before) < 3
    tab.go("Slides")
    tab.go("no scale.png")
    expect(tab.dialog).to_be_visible()
    tab.page.go_back()
    expect(tab.dialog).to_have_count(0)


def test_a_tablet_converts_by_tap_and_zooms_by_pinch(new_tab, client):
    tab = new_tab(viewport={"width": 768, "height": 1024}, has_touch=True, is_mobile=True)
    tab.open(client, "x=512&y=400&mag=10&tool=convert")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 768
    assert tab.page.locator(".stage").bounding_box()["width"] == 768
    assert min(button.bounding_box()["height"] for button in tab.page.get_by_role("button").all()) >= 42
    fingers = tab.page.context.new_cdp_session(tab.page)
    for kind, gap in (("touchStart", 50), *(("touchMove", gap) for gap in range(60, 110, 10)), ("touchEnd", 0)):
        points = [{"x": 384 + side * gap, "y": 300} for side in (-1, 1) if gap]
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(tab.labelled("Magnification")).to_have_text("20×")
    assert not kept(tab, "fields")
    tab.page.touchscreen.tap(384, 300)
    expect(tab.synthetic).to_be_visible()
    tab.snap("tablet")
