"""The commands and their arguments. An option left out keeps the default that the bundle's JSON gives it."""

import argparse
from pathlib import Path
from typing import Any

from gas_monai import __version__

_OPTIONS: dict[str, dict[str, Any]] = {
    "inputs": {"nargs": "+", "type": Path, "metavar": "INPUT", "help": "slides, images, folders of them, or a manifest"},
    "--mpp": {"type": float, "help": "µm per pixel, for files that do not state it"},
    "--weights": {"help": "a training run's folder, its model.pt, or runs:/ID, in place of the shipped weights"},
    "--device": {"help": "auto (default: a GPU when there is one), cpu, cuda or cuda:N"},
    "--precision": {"choices": ["auto", "float32", "bfloat16"], "help": "auto (default) is bfloat16 where it is native"},
    "--scheduler": {"metavar": "ADDRESS", "help": "a Dask scheduler, whose workers then take a slide each"},
    "--lossless": {"action": "store_true", "help": "write deflate in place of JPEG tiles"},
}
_HARDWARE = ("--device", "--precision")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gas",
        description="Frozen sections: FFPE-like conversion, quality scores and slide classifiers.",
        epilog="For research use only. Every generated image is synthetic.",
    )
    parser.add_argument("--version", action="version", version=f"gas-monai {__version__}")
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str, *options: str, output: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        sub.set_defaults(handler=handler)
        if output:
            sub.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=output)
        for option in options:
            sub.add_argument(option, **_OPTIONS[option])
        return sub

    demo = command("demo", "cli.demo.demo", "draw a synthetic frozen slide and convert it, offline")
    demo.add_argument("folder", nargs="?", type=Path, default=Path("gas-demo"), metavar="DIR")
    command(
        "convert",
        "api.convert",
        "turn frozen slides into synthetic FFPE-like ones",
        *("inputs", "--mpp", "--weights", "--lossless", "--scheduler", *_HARDWARE),
        output="one .tiff, .ome.tif or .png file, or a folder",
    )
    command("tile", "api.tile", "find tissue and list the tiles worth keeping", "inputs", "--mpp", output="a folder")
    return parser
