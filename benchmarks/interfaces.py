"""Each interface as a user calls it. Every function times those of `features` that it has, on one input."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.measure import Figure, gas, peak_gib, per_tile, seconds, whole_process
from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT
from gas_monai.slides.reader import open_slide
from gas_monai.viewer.library import slide_id
from tests.processes import extra_python, serving, wait_for
from tests.samples import bundle_command

Interface = Callable[[Path, Path, Sequence[str]], Iterator[Figure]]
CASE_ALONE = "case alone"
FEATURES = ("tile", "convert", "assess", "features", "classify", "case")
_LABEL_REGION_PX = 4096


def _settings(classifier: Path) -> dict[str, dict[str, str]]:
    """By feature."""
    plain = {feature: {} for feature in ("tile", "convert", "assess", "features", CASE_ALONE)}
    return plain | {"classify": {"weights": str(classifier)}, "case": {"classifier": str(classifier)}}


def command(slide: Path, classifier: Path, features: Sequence[str]) -> Iterator[Figure]:
    for feature in features:
        options = (f"--{key}={value}" for key, value in _settings(classifier)[feature].items())
        yield feature, gas(feature.split()[0], slide, "-o", "out", *options)


def python_api(slide: Path, classifier: Path, features: Sequence[str]) -> Iterator[Figure]:
    for feature in features:
        program = f"import gas_monai; gas_monai.{feature}({str(slide)!r}, 'out', **{_settings(classifier)[feature]})"
        yield feature, whole_process(sys.executable, "-c", program)


def bundle_run(slide: Path, classifier: Path, features: Sequence[str]) -> Iterator[Figure]:
    for feature, bundle, config in (
        ("convert", GENERATION, "inference.json"),
        ("assess", ASSESSMENT, "inference.json"),
        ("features", SUPPORT, "features.json"),
        ("classify", SUPPORT, "inference.json"),
    ):
        if feature in features:
            settings = _settings(classifier)[feature]
            yield feature, whole_process(*bundle_command(bundle, [config], "run", dataset_dir=slide, **settings))


def deploy(slide: Path, classifier: Path, features: Sequence[str]) -> Iterator[Figure]:
    arguments = "-i", slide, "-o", "out", "-m", classifier.parent
    if "case" in features:
        yield "case", whole_process(extra_python("deploy"), "-m", "gas_monai.deploy", *arguments)


@contextmanager
def _served(program: str, python: object, slide: Path, classifier: Path) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory(dir=slide.parent) as folder:
        Path(folder, f"slide{slide.suffix}").hardlink_to(slide)
        start = time.perf_counter()
        with serving(program, folder, "--classifier", classifier, python=python) as client:
            wait_for(lambda: client.get("/"), httpx.TransportError)
            client.timeout, client.start_seconds = httpx.Timeout(None), time.perf_counter() - start
            yield client


def _of_server(client: httpx.Client, elapsed: float) -> dict[str, float]:
    """The peak is the server's highest so far."""
    return {"seconds": elapsed, "peak_gib": peak_gib(client.process.pid), "start_seconds": client.start_seconds}


def viewer(slide: Path, classifier: Path, features: Sequence[str]) -> Iterator[Figure]:
    with _served("serve", sys.executable, slide, classifier) as client:
        for feature, task in {
            "tile": "tissue",
            "convert": "convert",
            "assess": "quality",
            "classify": "attention",
        }.items():
            if feature not in features:
                continue
            route, start = f"/api/slides/{slide_id(f'slide{slide.suffix}')}/jobs/{task}", time.perf_counter()
            job = client.post(route).raise_for_status().json()
            while job["state"] in ("waiting", "running"):
                time.sleep(min(0.02 + (time.perf_counter() - start) / 50, 0.5))
                job = client.get(route).json()
            if job["state"] != "done":
                raise RuntimeError(job)
            yield feature, _of_server(client, time.perf_counter() - start)


def label(slide: Path, classifier: Path, features: Sequence[str]) -> Iterator[Figure]:
    """Label converts regions, so a slide is asked for piece by piece."""
    with open_slide(slide) as opened:
        grid = opened.grid()
    pieces = [grid.level0(piece) for piece in grid.bounds.split(_LABEL_REGION_PX)]
    regions = [{"params": json.dumps({"location": [p.x, p.y], "size": [p.width, p.height]})} for p in pieces]
    whole = [{"wsi": json.dumps({"size": [0, 0]})}]
    with _served("label", extra_python("label"), slide, classifier) as client:

        def ask(route: str, output: str, forms: list[dict[str, str]]) -> dict[str, float]:
            def ask_all() -> None:
                for form in forms:
                    client.post(route, params={"image": "slide", "output": output}, data=form).raise_for_status()

            return _of_server(client, seconds(ask_all))

        for feature, *request in (
            ("convert", "/infer/generation", "image", regions),
            ("assess", "/infer/wsi_v2/assessment", "asap", whole),
            ("classify", "/infer/wsi_v2/support", "asap", whole),
        ):
            if feature in features:
                yield feature, ask(*request)


INTERFACES: tuple[Interface, ...] = (command, python_api, bundle_run, viewer, label, deploy)


def timed(
    interface: Interface, name: str, slide: Path, classifier: Path, features: Sequence[str] = FEATURES
) -> Iterator[Figure]:
    for feature, figures in interface(slide, classifier, features):
        yield f"{interface.__name__}, {feature}, {name}", per_tile(figures, feature, slide)
