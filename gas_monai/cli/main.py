"""The `gas` command. Nothing heavy is imported until a command needs it."""

import importlib
import logging
import signal
import sys
from collections.abc import Sequence

from gas_monai.cli.arguments import build_parser
from gas_monai.errors import describe, expected_cause


class _Console(logging.Handler):
    """Results to standard output and trouble to standard error, each on a line clear of any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        is_trouble = record.levelno >= logging.WARNING
        text = f"{record.levelname.lower()}: {self.format(record)}" if is_trouble else self.format(record)
        stream = sys.stderr if is_trouble else sys.stdout
        tqdm.write(text, file=stream)
        stream.flush()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    module, _, function = arguments.pop("handler").rpartition(".")
    debug = arguments.pop("debug")
    log = logging.getLogger("gas_monai")
    log.handlers, log.propagate = [_Console()], False
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    if argv is None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        getattr(importlib.import_module(f"gas_monai.{module}"), function)(**arguments)
    except KeyboardInterrupt:
        log.error("Interrupted. What was finished is kept; run the same command to carry on.")
        return 130
    except Exception as error:
        if debug:
            raise
        log.error("%s%s", describe(error), "" if expected_cause(error) else " (`gas --debug …` shows where)")
        return 1
    return 0
