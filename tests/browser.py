"""Chromium for tests and benchmarks: the one on PATH, or else Playwright's own."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        try:
            yield browser
        finally:
            browser.close()
