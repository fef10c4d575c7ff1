"""The viewer on a slide of 50,000² px, in a real browser and under load."""

import itertools
import random
import shutil
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
from playwright.sync_api import Page

from benchmarks.measure import Figure, paper_tile_seconds, seconds
from benchmarks.slides import build_slide
from gas_monai.viewer.library import slide_id
from tests.browser import chromium
from tests.processes import serving, wait_for

_SIDE_PX = 50_000
_SCREENS = {"laptop": {"width": 1366, "height": 768}, "monitor": {"width": 1920, "height": 1080}}
_LIVE_SCREENS = 7
_JUMP = """async (hash) => {
  const [start, old] = [performance.now(), document.querySelector(".stage")];
  const isDrawn = () => !old?.isConnected && document.querySelector("[aria-busy=false] .synthetic:not([hidden])");
  location.hash = hash;
  while (!isDrawn()) await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""


def _pan(client: httpx.Client, slide: str, seed: int, steps: int) -> list[float]:
    """A reader who moves twice a second and then needs six new tiles, all at once as a browser asks for them."""
    rng, latencies = random.Random(seed), []
    with ThreadPoolExecutor(6) as connections:
        for _ in range(steps):
            start, halvings = time.perf_counter(), rng.choice([0, 0, 1, 2, 3])
            column, row = (rng.randrange((_SIDE_PX >> halvings) // 512 - 3) for _ in "xy")
            paths = [f"{slide}/tiles/{halvings}/{column + x}_{row + y}.jpg" for x in range(2) for y in range(3)]
            latencies += connections.map(lambda path: seconds(lambda: client.get(path).raise_for_status()), paths)
            time.sleep(max(0.5 - (time.perf_counter() - start), 0))
    return latencies


def _cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _live(page: Page, server: psutil.Process) -> Iterator[Figure]:
    """From opening a link to new tissue, in Live at 20×, until the last generated tile of the screen is drawn."""
    page.evaluate("sessionStorage.goesNameless = true")
    serving_ones = {server, *server.children(recursive=True)}
    groups = serving_ones, set(psutil.Process().children(recursive=True)) - serving_ones
    places = itertools.count(2000, 1300)
    for name, size in _SCREENS.items():
        page.set_viewport_size(size)
        waits, busy = [], []
        for index in range(_LIVE_SCREENS):
            view = f"#/slide/{slide_id('viewed.svs')}?x={next(places)}&y={4500 + 61 * index}&mag=20&live=1"
            before = np.array([_cpu_seconds(group) for group in groups])
            waits.append(page.evaluate(_JUMP, view) / 1000)
            busy.append([_cpu_seconds(group) for group in groups] - before)
            wait_for(lambda: server.cpu_percent(0.3) < 5)  # for the tiles that are converted ahead
        cpu = dict(zip(("server_cpu_seconds", "browser_cpu_seconds"), np.median(busy, 0), strict=True))
        yield f"Live, a new screen on a {name}", {"seconds": np.median(waits), "slowest": max(waits), **cpu}


def run(data: Path, work: Path) -> Iterator[Figure]:
    folder = work / "served"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name in ("viewed.svs", "clicked.svs"):
        (folder / name).hardlink_to(build_slide(data, work, 9000, 0.499, side_px=_SIDE_PX))
    baseline, slide = paper_tile_seconds(), f"/api/slides/{slide_id('clicked.svs')}"
    with serving("serve", folder) as client:
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 800})
            page.goto(f"{client.link}#/studies")
            start = time.perf_counter()
            page.evaluate("hash => location.hash = hash", f"#/slide/{slide_id('viewed.svs')}")
            page.wait_for_function(
                "() => { const c = document.querySelector('.main-pane .canvas canvas');"
                "return c?.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data[3] === 255; }"
            )
            yield "first view in Chromium", {"seconds": time.perf_counter() - start}
            client.post(f"/api/slides/{slide_id('viewed.svs')}/prepare")
            yield from _live(page, psutil.Process(client.process.pid))

        places = itertools.count(3001, 1100)

        def click() -> float:
            field = {"x": next(places), "y": 9002, "width": 1024, "height": 1024}
            return seconds(lambda: client.get(f"{slide}/generated.jpg", params=field).raise_for_status())

        yield "first click, with nothing prepared", {"seconds": click()}
        later = float(np.median([click() for _ in range(9)]))
        yield "later clicks", {"seconds": later, "of_one_paper_tile": later / baseline}

        client.post(f"{slide}/jobs/convert")
        wait_for(lambda: client.get(f"{slide}/jobs/convert").json()["done"])
        with ThreadPoolExecutor(4) as readers:
            latencies = np.concatenate(list(readers.map(lambda seed: _pan(client, slide, seed, 30), range(4))))
        yield (
            "four readers during a conversion",
            {"requests": len(latencies), **{f"p{q}_ms": 1000 * np.percentile(latencies, q) for q in (50, 95)}},
        )
        yield "clicks during a conversion", {"seconds": float(np.median([click() for _ in range(5)]))}
        if client.delete(f"{slide}/jobs/convert").json()["state"] == "done":
            raise RuntimeError("The conversion ended before the readers did.")

        memory = {}
        with ThreadPoolExecutor(4) as readers:
            for done in range(0, 10_000, 2500):
                paths = (f"{slide}/tiles/0/{index % 97}_{index // 97 % 97}.jpg" for index in range(done, done + 2500))
                list(readers.map(lambda path: client.get(path).raise_for_status().status_code, paths))
                server = psutil.Process(client.process.pid)
                resident = sum(part.memory_info().rss for part in (server, *server.children()))
                memory[f"gib_after_{done + 2500}"] = resident / 2**30
        yield "memory over 10,000 requests", memory
