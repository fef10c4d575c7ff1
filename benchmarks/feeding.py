"""How fast the host could feed a GPU: its CPU time for a section with the networks stubbed, and that over 16 cores.

The projection divides the feeding threads' time by 16, and counts all else as if on one core. It leaves out the GPU's
own time, and any waiting for Python's lock or for memory.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, tissue_tiles
from benchmarks.slides import build_slide

_CORES = 16


def host_cost(feature: str, slide: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.stubbed", feature, str(slide)]
    cost = json.loads(subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True).stdout)
    tiles = tissue_tiles(slide)
    return cost | {
        "tiles": tiles,
        "threaded_cpu_ms_a_tile": 1000 * cost["threaded_cpu_s"] / tiles,
        f"projected_s_on_{_CORES}_cores": cost["other_cpu_s"] + cost["threaded_cpu_s"] / _CORES,
    }


def run(data: Path, work: Path) -> Iterator[Figure]:
    slide = build_slide(data, work, 3400)
    for feature in ("convert", "assess", "features"):
        yield feature, host_cost(feature, slide)
