import os
import re
import shutil

import pytest
from playwright.sync_api import Error

from gas_monai.slides.phantom import save_slide
from gas_monai.viewer.study_builder import build_study
from tests.browser import chromium
from tests.processes import serving
from tests.samples import read_all, save_image, tissue_field, write_rows
from tests.viewer.helpers import OWNER_TOKEN
from tests.viewer.pages import LAPTOP, Tab


@pytest.fixture(scope="session")
def stock(tmp_path_factory, slide, small_slide):
    """A folder to serve, with a study of two patches of each kind, and a table of reference diagnoses."""
    folder = tmp_path_factory.mktemp("stock")
    shutil.copy(slide, folder / "frozen.tiff")
    shutil.copy(small_slide, folder / "=small <img src=x onerror=alert(1)>.tiff")
    save_image(folder / "sub/no scale.png", tissue_field())
    ffpe = save_slide(folder / ".sources/ffpe.tiff", read_all(slide)[::-1].copy())
    manifest = write_rows(
        folder / ".sources/study.csv", [{"path": slide, "domain": "frozen"}, {"path": ffpe, "domain": "ffpe"}]
    )
    build_study(manifest, folder, patches=2, patch_px=256)
    write_rows(folder / "reference.csv", [{"slide_id": "frozen", "reference": "Malignant"}])
    return folder


@pytest.fixture(scope="module")
def served(tmp_path_factory, stock):
    return shutil.copytree(stock, tmp_path_factory.mktemp("served") / "slides")


@pytest.fixture(scope="module")
def client(served, classifier):
    options = "--reference", served / "reference.csv", "--classifier", classifier
    with serving("serve", served, *options, env={"GAS_OWNER_TOKEN": OWNER_TOKEN}) as client:
        yield client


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
def new_tab(browser):
    """Each in a browser of its own. A script error, or a request to any other host, fails the test."""
    contexts, trouble = [], []

    def note_if_foreign(request):
        if not re.match(r"(blob:)?https?://(127\.0\.0\.1|localhost):|data:", request.url):
            trouble.append(request.url)

    def new_tab(**options):
        contexts.append(context := browser.new_context(**{"viewport": LAPTOP} | options))
        context.set_default_timeout(60_000)
        context.on("weberror", lambda error: trouble.append(error.error.stack))
        context.on("dialog", lambda dialog: trouble.append(dialog.message))
        context.on("request", note_if_foreign)
        return Tab(context.new_page())

    yield new_tab
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
