"""Timing in this process and of whole commands."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from gas_monai import api
from gas_monai.bundle import GENERATION, Bundle
from gas_monai.networks.encoders import TileEncoder
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.slides.reader import open_slide
from gas_monai.slides.tiling import Tiler

Figure = tuple[str, Mapping[str, Any]]
_MEMORY_EVERY_S = 0.1


def seconds(work: Callable[[], object], repeats: int = 1, warm_up: bool = False) -> float:
    """The quickest of `repeats`."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_gib(pid: int) -> float:
    """The highest resident memory so far of a process, added to that of its children, such as the decoder.

    It is read from Linux's /proc, since what `wait` reports of a child includes the memory of its parent.
    """
    try:
        family = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
        statuses = "".join(Path(f"/proc/{member}/status").read_text() for member in family)
    except (psutil.Error, OSError):  # one has just ended
        return 0
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 2**20


def whole_process(*command: object) -> dict[str, float]:
    """Wall time from start to exit, and peak resident memory."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0.0
        with subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log) as process:
            while process.returncode is None:
                peak = max(peak, peak_gib(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_MEMORY_EVERY_S)
        elapsed = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read()[-2000:])
    return {"seconds": elapsed, "peak_gib": peak}


def gas(*arguments: object) -> dict[str, float]:
    """Relative paths lie in a folder that is removed afterwards."""
    return whole_process(sys.executable, "-m", "gas_monai", *arguments)


@cache
def paper_tile_seconds(device: str = "cpu") -> float:
    """The baseline: the published generator alone, eager, in float32, on one 512 px tile."""
    network = Bundle(GENERATION, ["train.json", "paper.json"])["network_def"].eval().to(device)
    tile = torch.rand(1, 3, 512, 512, device=device)
    with torch.inference_mode():
        return seconds(lambda: network(tile).sum().item(), repeats=3, warm_up=True)  # `item` waits for a GPU


@cache
def matrix_gflops(precision: str) -> float:
    matrix = torch.rand(2048, 2048).to(getattr(torch, precision))
    return 2 * 2048**3 / 1e9 / seconds(lambda: matrix @ matrix, repeats=5, warm_up=True)


def _gflop(network: torch.nn.Module, side: int) -> float:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, side, side, dtype=next(network.parameters()).dtype))
    return counter.get_total_flops() / 1e9


@cache
def machine() -> dict[str, Any]:
    """The baseline, the matrix-product rates, and the work of each feature's networks for one tile."""
    converter, encoder = api.load_converter(device="cpu"), BatchRunner(TileEncoder(), "cpu", "bfloat16")
    scorer = api.load_scorer(device="cpu", precision="bfloat16")  # whose attention is unfused, and so is counted
    generator, quality = _gflop(converter.network, 512), _gflop(scorer.runner.network, 224)
    features = _gflop(encoder.network, 224)
    return {
        "paper_tile_seconds": paper_tile_seconds(),
        "precision": converter.precision,
        "matrix_gflops": {name: matrix_gflops(name) for name in ("float32", converter.precision)},
        "tile_gflop": {
            "tile": 0,
            "convert": generator,
            "assess": quality,
            "features": features,
            "classify": generator + features,
            "case alone": generator + quality,
            "case": generator + quality + features,
        },
    }


@cache
def tissue_tiles(path: Path, mpp: float | None = None) -> int:
    with open_slide(path, mpp) as slide:
        return len(Tiler()(slide).regions)


def per_tile(
    figures: Mapping[str, float], feature: str, slide: Path, mpp: float | None = None, precision: str | None = None
) -> dict[str, float]:
    """Adds the ratio to the baseline, and the networks' share of the machine's matrix-product rate."""
    tiles, facts = tissue_tiles(slide, mpp), machine()
    each = figures["seconds"] / tiles
    return {
        **figures,
        "tiles": tiles,
        "speed_up": facts["paper_tile_seconds"] / each,
        "matrix_share": facts["tile_gflop"][feature] / each / facts["matrix_gflops"][precision or facts["precision"]],
    }
