"""`python -m benchmarks [NAME ...]`: runs benchmarks, prints their figures and saves them in benchmarks/results/."""

import argparse
import importlib
import json
import os
import tempfile
from pathlib import Path

from gas_monai.report.page import plain, write_results

DEFAULT = ("sections", "verdict", "plain_cpu", "conversion", "viewer", "feeding", "matrix", "commands")
# The model cards' figures, and what takes too long for every run.
_ON_REQUEST = (
    "readability",
    "real_faults",
    "unseen_faults",
    "experiment",
    "equal_time",
    "limits",
    "gpu",
    "faithfulness",
    "training",
)
NAMES = (*DEFAULT, *_ON_REQUEST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = f"any of {', '.join(DEFAULT)} (the default), or of {', '.join(_ON_REQUEST)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=known)
    parser.add_argument("--data", type=Path, default=os.environ.get("GAS_TEST_DATA"), help="default: GAS_TEST_DATA")
    parser.add_argument("--work", type=Path, help="keeps the slides that are built, for the next run")
    arguments = parser.parse_args()
    if not arguments.data or not set(arguments.names) <= set(NAMES):
        parser.error(f"name the test data with --data or GAS_TEST_DATA, and benchmarks among {', '.join(NAMES)}")
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.work or Path(temporary)).resolve()
        work.mkdir(exist_ok=True)
        for name in arguments.names or DEFAULT:
            results = {}
            for label, figures in importlib.import_module(f"benchmarks.{name}").run(arguments.data.resolve(), work):
                results[label] = figures
                rounded = json.loads(json.dumps(plain(figures)), parse_float=lambda text: float(f"{float(text):.4g}"))
                print(f"{name}: {label}: {json.dumps(rounded)}", flush=True)
                write_results(Path(__file__).parent / "results" / f"{name}.json", results)


main()
