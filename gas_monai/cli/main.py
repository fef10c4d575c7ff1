"""The `gas` command. Nothing heavy is imported until a command needs it."""

import importlib
import signal
from collections.abc import Sequence

from gas_monai import process
from gas_monai.cli.arguments import build_parser
from gas_monai.console import run
from gas_monai.geometry import ForcedMpp
from gas_monai.startup import import_quickly, start_decoder

_ENCODE_TILES = {"evaluate", "experiment", "assess", "features", "classify", "case"}
_RUN_BUNDLES = {"demo", "convert", "crossval", "serve", "launch", "build_study", *_ENCODE_TILES}
_RUN_ENGINES = {"crossval", "evaluate", "experiment"}
_RUN_NO_BUNDLE = {"check", "compare"}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    module, _, function = arguments.pop("handler").rpartition(".")
    debug = arguments.pop("debug")
    if "force_mpp" in arguments:
        arguments["mpp"] = ForcedMpp(arguments.pop("force_mpp"))

    def command() -> None:
        if argv is None:  # the process is ours
            process.take_over()
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            if function in _RUN_BUNDLES:
                is_edited = "bundles" in arguments
                import_quickly(function in _RUN_ENGINES, encodes=function in _ENCODE_TILES, is_edited=is_edited)
            elif function == "tile":
                start_decoder()
        if function in _RUN_NO_BUNDLE and "bundles" in arguments:
            from gas_monai.bundle import check_workspace

            check_workspace(arguments.pop("bundles"))
        # A fact about this machine, and not a setting of any one bundle.
        with process.environment(GAS_BACKBONE=arguments.pop("backbone", None)):
            getattr(importlib.import_module(f"gas_monai.{module}"), function)(**arguments)

    return run(command, debug)
