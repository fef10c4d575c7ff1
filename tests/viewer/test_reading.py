"""In a browser: the two studies."""

import re
import shutil
import time

from playwright.sync_api import expect

from gas_monai.viewer.library import slide_id
from tests.processes import free_port, serving, wait_for
from tests.viewer.helpers import OWNER, OWNER_TOKEN, rows_of
from tests.viewer.pages import AT_20X, FIELD, Tab

FIRST, SECOND = "1. Frozen view", "2. After conversion"
CANNOT_ENTER = "cannot enter the study for you"
SLIDE = f"/api/slides/{slide_id('frozen.tiff')}"


def history(client, reader):
    rows = rows_of(client.get("/api/reads.csv?history=true", headers=OWNER).content.decode("utf-8-sig"))
    return [row for row in rows if row["reader"] == reader]


def test_an_unsaved_first_read_outlasts_a_reload_and_convert_and_its_seconds_go_on(tab, client):
    tab.open(client, f"{AT_20X}&tool=convert", "Editor")
    opened = time.monotonic()
    tab.page.mouse.click(500, 350)
    expect(tab.dialog).to_contain_text("No first read is saved")
    tab.answer("Cancel")
    tab.save_read(FIRST, "benign", "1 low")
    tab.press("Edit")
    tab.choose_read(FIRST, "malignant", "2")
    tab.page.wait_for_timeout(1000)
    before_reload = time.monotonic() - opened
    tab.page.reload()
    tab.settled()
    tab.page.mouse.click(500, 350)
    tab.snap("unsaved")
    tab.answer("Save it and go on")
    expect(tab.page.get_by_role("form", name=FIRST)).to_contain_text("Saved: malignant, confidence 2Locked")
    first, changed = history(client, "Editor")
    assert (first["status"], changed["status"]) == ("replaced", "counted")
    assert float(first["seconds"]) < before_reload - 0.5 < float(changed["seconds"]) < time.monotonic() - opened + 2


def test_a_prediction_asks_about_an_edit_and_locks_the_first_read(tab, client):
    tab.open(client, reader="Hinted")
    tab.save_read(FIRST, "benign", "1 low")
    tab.press("Edit")
    form = tab.choose_read(FIRST, "malignant", "2")
    tab.press("Class")
    tab.answer("Discard it and go on")
    expect(form).to_contain_text("Saved: benign, confidence 1Locked")
    expect(tab.text("Use conversion, then read again")).to_be_visible()


def test_a_save_whose_answer_is_lost_is_confirmed_and_stored_once(tab, client):
    tab.open(client, reader="Unlucky")
    tab.page.route(re.compile(r"/reads\?"), lambda route: (route.fetch(), route.abort()), times=2)
    tab.save_read(FIRST, "benign", "3 high")
    assert len(history(client, "Unlucky")) == 1


def test_a_nameless_reader_is_asked_and_the_next_reader_is_not_charged(tab, client):
    tab.page.goto(f"{client.link}#/slide/{slide_id('frozen.tiff')}?{AT_20X}")
    tab.press("Live")
    tab.snap("nameless")
    tab.answer("Go on without a name")
    expect(tab.synthetic).to_be_visible()
    tab.sign_in("Next")
    tab.answer("Someone else")
    tab.save_read(FIRST, "benign", "2")
    expect(tab.synthetic).to_be_hidden()
    expect(tab.page.get_by_role("button", name="Edit")).to_be_visible()
    assert not client.get(f"{SLIDE}/reads", params={"reader": "Next"}).json()["locked"]

    second = Tab(tab.page.context.new_page())
    second.page.goto(client.link)
    expect(second.labelled("Reader", exact=True)).to_have_value("Next")


def test_a_corrected_name_stays_locked_and_another_reader_does_not(tab, client):
    tab.open(client, f"{AT_20X}&{FIELD}", "Dr Lee")
    tab.answer("Go on anyway")
    expect(tab.text(CANNOT_ENTER)).to_be_visible()
    tab.sign_in("Dr Lie")
    tab.snap("corrected")
    tab.answer("Same person, corrected")
    tab.until(lambda: client.get(f"{SLIDE}/reads", params={"reader": "Dr Lie"}).json()["locked"])
    expect(tab.text(CANNOT_ENTER)).to_be_visible()
    tab.sign_in("Dr Wu")
    tab.answer("Another reader")
    expect(tab.text("No first read is saved")).to_be_visible()
    expect(tab.synthetic).to_be_hidden()
    tab.answer("Cancel")
    tab.save_read(FIRST, "benign", "2")
    assert history(client, "Dr Wu")[0]["seen_here_by"] == "Dr Lee, Dr Lie"


def test_a_generated_copy_shows_nothing_in_the_list_and_asks_before_it_opens(tab, client, served):
    wait_for(lambda: client.post(f"{SLIDE}/jobs/convert").json()["state"] == "done")
    (served / "sub/download.tiff").write_bytes(client.get(f"{SLIDE}/converted.tiff").content)
    tab.open(client, reader="Curious")
    tab.go("Slides")
    row = tab.page.get_by_role("link", name="download.tiff")
    expect(row).to_contain_text("SYNTHETIC")
    assert row.locator("img").count() == 0
    row.click()
    tab.answer("Cancel")
    assert not client.get(f"{SLIDE}/reads", params={"reader": "Curious"}).json()["locked"]
    row.click()
    tab.answer("Go on anyway")
    tab.settled()
    expect(tab.synthetic).to_be_visible()
    tab.go("Slides")
    tab.go("frozen.tiff")
    expect(tab.text(CANNOT_ENTER)).to_be_visible()


def judge(tab, position, act):
    expect(tab.text(f"Patch {position} of 8")).to_be_visible()
    tab.page.wait_for_timeout(400)
    act()


def begin(tab, part):
    expect(tab.text(f"Part {part} of 2")).to_be_visible()
    tab.page.wait_for_timeout(400)
    tab.snap(f"part-{part}")
    tab.keys("Enter")


def test_the_blinded_study_takes_no_unseen_answer_keeps_the_focus_and_announces_its_parts(tab, client):
    tab.page.goto(f"{client.link}#/study/1")
    tab.sign_in("R3")
    expect(tab.text("1 slide of this folder that you have not read")).to_be_visible()
    begin(tab, 1)
    generated = tab.page.get_by_role("button", name="Generated")
    judge(tab, 1, lambda: generated.dblclick(delay=100))
    judge(tab, 2, lambda: None)
    assert client.get("/api/studies/1", params={"reader": "R3"}).json()["position"] == 1
    assert "synthetic" not in tab.page.content().lower()
    tab.snap("trial")
    for position in (2, 3, 4):
        judge(tab, position, lambda: tab.keys("Enter"))
    expect(tab.text("The question changes here")).to_be_visible()
    tab.keys("2")
    tab.sign_in("r3")
    begin(tab, 2)
    for position in range(5, 9):
        judge(tab, position, lambda: tab.keys("2"))
    tab.go("See the results")
    expect(tab.page.get_by_role("row", name="R3")).to_contain_text(["50%", "50%"])
    tab.snap("studies")
    answers = rows_of(client.get("/api/studies/1/answers.csv", headers=OWNER).content.decode("utf-8-sig"))
    assert [row["reader"] for row in answers] == ["R3"] * 8


def test_reads_and_conversions_outlast_a_killed_server_a_renamed_folder_and_a_new_token(new_tab, stock, tmp_path):
    folder, port, tab = shutil.copytree(stock, tmp_path / "before"), free_port(), new_tab()
    with serving("serve", folder, "--port", port) as client:
        tab.open(client, reader="<b>Dr Li")
        tab.save_read(FIRST, "benign", "1 low")
        tab.press("Convert whole slide")
        tab.save_read(SECOND, "malignant", "3 high")
        tab.snap("second-read")

    folder = folder.rename(tmp_path / "after")
    (folder / "reference.csv").write_text("slide_id,label\nFROZEN.TIFF,malignant\nsub/no scale,pending\n")
    options = "--port", port, "--reference", folder / "reference.csv", "--classes", "Benign", "Malignant"
    with serving("serve", folder, *options, env={"GAS_OWNER_TOKEN": OWNER_TOKEN}) as client:
        tab.labelled("Link or token").fill(client.link)
        tab.press("Open")
        expect(tab.text("Saved: Malignant, confidence 3")).to_be_visible()
        expect(tab.synthetic).to_be_visible()
        expect(tab.page.get_by_role("button", name="Download")).to_be_visible()
        tab.go("Reads")
        expect(tab.text("has saved 1 first read and 1 second read")).to_be_visible()
        assert "%" not in tab.page.locator("main").inner_text()
        tab.snap("reads-open")

        owner = new_tab()
        owner.page.goto(f"{client.base_url}/?token={OWNER_TOKEN}#/reads")
        expect(owner.page.get_by_role("listitem")).to_contain_text("'pending' is not one of the classes")
        owner.press("Close…")
        owner.answer("Close the study")
        expect(owner.text("Closed", exact=True)).to_be_visible()
        owner.snap("reads-closed")
        tab.page.reload()
        expect(tab.page.get_by_role("row", name="<b>Dr Li")).to_contain_text(re.compile(r"0% .*100% .*1\.00 → 3\.00"))
        tab.page.go_back()
        expect(tab.text("Locked", exact=True)).to_have_count(2)
