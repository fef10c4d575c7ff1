import argparse
import importlib
import os
import sys

from gas_monai import process
from gas_monai.console import run
from gas_monai.startup import import_quickly


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)  # the SDK reads every other option
    parser.add_argument("--bundles", default=os.environ.get("GAS_BUNDLES") or None)
    ours, sys.argv[1:] = parser.parse_known_args()
    process.take_over()
    import_quickly(encodes=True, is_edited=bool(ours.bundles))
    importlib.import_module("gas_monai.deploy.app").run_application(ours.bundles)


raise SystemExit(run(main))
