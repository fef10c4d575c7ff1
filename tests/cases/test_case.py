import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import Error

from gas_monai import api
from gas_monai.cases import observer
from gas_monai.slides.phantom import save_slide
from tests.browser import chromium
from tests.faulty import blurred, icy, sound_section
from tests.samples import read_json, read_rows, write_rows


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder, section = tmp_path_factory.mktemp("case"), sound_section()[:512]
    for name, pixels in {"a good": section, "b#blurred": blurred(section), "c <icy>": icy(section)}.items():
        save_slide(folder / f"{name}.tiff", pixels)
    return sorted(folder.glob("*.tiff"))


def slides_on(page):
    return re.findall(r'<tr><th>(?:<a href="[^"]*">)?(\w)', Path(page).read_text())[1:]


def test_every_verdict_comes_before_any_conversion_and_each_case_gets_a_page(gas, slides):
    Path("d.tiff").write_bytes(b"not a slide")
    rows = [{"path": path, "case_id": "S27/1"} for path in (*slides, "d.tiff")]
    lines = gas("case", write_rows("m.csv", rows), "-o", "out", fails="1 of 4 inputs failed").out.splitlines()
    assert [line.split(": ")[1].split(".")[0] for line in lines[:3]] == ["ADEQUATE", "RESCAN", "RECUT"]
    (page,) = Path("out").glob("*.case.html")
    assert slides_on(page) == ["d", "c", "b", "a"]
    assert 'href="./b%23blurred.html"' in page.read_text() and "<icy>" not in page.read_text()
    assert read_json("out/b#blurred.case.json")["conversion"]["tiles_blurred"] == 1

    gas("case", write_rows("m.csv", [{"path": slides[2], "case_id": "S28"}]), "-o", "out")
    assert (slides_on(page), slides_on("out/S28.case.html")) == (["b", "a"], ["c"])
    gas("case", write_rows("m.csv", [{"path": path, "case_id": "S28"} for path in slides[:2]]), "-o", "out")
    assert not page.exists() and slides_on("out/S28.case.html") == ["c", "b", "a"]


def test_a_folder_gets_one_page_and_a_users_file_of_that_name_is_kept(gas, slides):
    Path("out").mkdir()
    Path("out/all-slides.case.html").write_text("mine")
    gas("case", slides[0].parent, "-o", "out", fails="would be lost")
    assert [file.name for file in Path("out").glob("[!.]*")] == ["all-slides.case.html"]
    api.case(slides[0].parent, "other")
    assert slides_on("other/all-slides.case.html") == ["c", "b", "a"]


def test_scores_before_and_after_conversion_are_of_the_same_tiles(monkeypatch):
    section = sound_section()[:512, :512]
    save_slide(Path("s.tiff"), np.hstack([section, icy(section)]))
    monkeypatch.setattr(observer, "_COMPARED_TILES", 1)
    api.case("s.tiff", "out")
    (after,), frozen = read_rows("out/s.scores-generated.csv"), read_rows("out/s.scores-frozen.csv")
    (before,) = [row for row in frozen if row["x"] == after["x"]]
    shown = re.search(r"<th>ice crystals</th><td>([\d.]+)</td><td>([\d.]+)", Path("out/s.html").read_text()).groups()
    assert shown == tuple(f"{float(row['ice_crystals']):.2f}" for row in (before, after))


def test_a_slides_page_opens_with_the_verdict_and_prints_on_a4(slides, classifier):
    api.case(slides[2], "out", classifier=classifier)
    report = Path("out/c <icy>.html").absolute()
    headings = [
        "Recut: cut a new section",
        "Faults",
        "The worst fields",
        "Before and after",
        "Flagged changes",
        "Prediction",
    ]
    assert re.findall(r"<(?:h2|p class=\"verdict \w+\"><b)>([^<]+)", report.read_text())[:6] == headings
    try:
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 703, "height": 1000})  # A4 within its margins
            page.goto(report.as_uri())
            page.emulate_media(media="print")
            assert page.evaluate("document.documentElement.scrollWidth") <= 703
            printed = page.pdf(prefer_css_page_size=True)
    except Error:
        pytest.skip("needs Chromium")
    sizes = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", printed)
    assert 1 <= len(sizes) <= 4 and {(round(float(w) / 72 * 25.4), round(float(h) / 72 * 25.4)) for w, h in sizes} == {
        (210, 297)
    }
