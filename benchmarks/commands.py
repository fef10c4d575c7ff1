"""The commands that `matrix` does not time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.lung_bags import unpack_lung_bags
from benchmarks.measure import Figure, gas


def run(data: Path, work: Path) -> Iterator[Figure]:
    bags = unpack_lung_bags(data, work / "bags")
    with tempfile.TemporaryDirectory() as folder:
        for name, *arguments in (
            ["--help"],
            ["check", data / "bags/tcga-lung.csv"],
            ["init", "out"],
            ["doctor"],
            ["demo"],
            ["study", data / "tiles/tiles.csv", "-o", "out", "--patches", 10, "--patch-px", 128],
            ["evaluate", data / "tiles", "-o", "out"],
            ["crossval", bags, "--features", bags.parent, "-o", folder],
            ["compare", *[Path(folder, "predictions.csv")] * 2],
        ):
            yield f"gas {name}", gas(name, *arguments)
