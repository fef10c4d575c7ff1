"""What a reader does in the browser, and what is then on screen."""

import io
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from gas_monai.viewer.library import slide_id
from tests.processes import wait_for

expect.set_options(timeout=60_000)

LAPTOP = {"width": 1366, "height": 700}
# A view of frozen.tiff that is all tissue, and the field that a click in its middle converts.
AT_20X, FIELD = "x=512&y=400&mag=20", "fields=512,512,1024,1024"


def difference(a, b):
    return np.abs(a - b).mean()


class Tab:
    def __init__(self, page):
        self.page, self.keys, self.text, self.labelled = page, page.keyboard.press, page.get_by_text, page.get_by_label
        self.synthetic, self.dialog = page.locator(".stage .badge.synthetic"), page.get_by_role("dialog")

    def open(self, client, view=AT_20X, reader=None, name="frozen.tiff"):
        """With no `reader`, as one who has chosen to go on without a name."""
        self.page.goto(f"{client.link}#/studies")
        if reader:
            self.sign_in(reader)
        else:
            self.page.evaluate("sessionStorage.goesNameless = true")
        self.page.evaluate("hash => location.hash = hash", f"#/slide/{slide_id(name)}?{view}")
        self.wait_for_slide()

    def wait_for_slide(self):
        expect(self.labelled("Magnification")).to_contain_text("×")

    def sign_in(self, reader):
        self.labelled("Reader", exact=True).fill(reader)
        self.keys("Enter")

    def press(self, name, within=None):
        """The button's name may be followed by its key."""
        (within or self.page).get_by_role("button", name=name, exact=name not in ("Live", "Show original")).click()

    def answer(self, name):
        self.press(name, self.dialog)

    def go(self, link):
        self.page.get_by_role("link", name=link).first.click()

    def drag(self, *places):
        self.page.mouse.move(*places[0])
        self.page.mouse.down()
        self.page.mouse.move(*places[1], steps=4)
        self.page.mouse.up()

    def pixels(self, left=300, width=400):
        picture = self.page.screenshot(clip={"x": left, "y": 250, "width": width, "height": 200})
        return np.asarray(Image.open(io.BytesIO(picture)))[..., :3].astype(int)

    def settled(self, *place):
        shots = [self.pixels(*place)]

        def is_still():
            self.page.wait_for_timeout(150)
            shots.append(self.pixels(*place))
            return np.array_equal(*shots[-2:]) and self.page.locator(".stage[aria-busy=false]").count()

        wait_for(is_still, seconds=60)
        return shots[-1]

    def until(self, condition):
        """The browser's events arrive only during a call to it."""
        return wait_for(lambda: self.page.wait_for_timeout(20) or condition(), seconds=60)

    @contextmanager
    def holding(self, pattern):
        """Requests that match wait until the block ends."""
        held, is_holding = [], True
        self.page.route(pattern, lambda route: held.append(route) if is_holding else route.fallback())
        yield held
        is_holding = False
        for route in held:
            route.fallback()

    def choose_read(self, title, diagnosis, confidence):
        form = self.page.get_by_role("form", name=title)
        for name in (diagnosis, confidence):
            self.press(name, form)
        return form

    def save_read(self, title, diagnosis, confidence):
        form = self.choose_read(title, diagnosis, confidence)
        self.press("Save read", form)
        expect(form).to_contain_text(f"Saved: {diagnosis}")

    def snap(self, name):
        """GAS_SCREENSHOTS names a folder in which to keep pictures to look at."""
        if folder := os.environ.get("GAS_SCREENSHOTS"):
            self.page.wait_for_timeout(800)
            self.page.screenshot(path=Path(folder) / f"{name}.png")
