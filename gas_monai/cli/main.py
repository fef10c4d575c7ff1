"""The `gas` command. Nothing heavy is imported until a command needs it."""

import importlib
import signal
from collections.abc import Sequence

from gas_monai.cli.arguments import build_parser
from gas_monai.cli.startup import import_monai_alone
from gas_monai.console import run

_RUN_BUNDLES = {
    "demo",
    "convert",
    "evaluate",
    "assess",
    "features",
    "crossval",
    "classify",
    "case",
    "serve",
    "build_study",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    module, _, function = arguments.pop("handler").rpartition(".")
    debug = arguments.pop("debug")

    def command() -> None:
        if argv is None:  # the process is ours
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            if function in _RUN_BUNDLES:
                import_monai_alone(trains=function == "crossval")
        getattr(importlib.import_module(f"gas_monai.{module}"), function)(**arguments)

    return run(command, debug)
