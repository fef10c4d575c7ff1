"""How a program of ours speaks: results and errors a line each, and no traceback."""

import logging
import sys
from collections.abc import Callable

from gas_monai.errors import describe, expected_cause


class _Console(logging.Handler):
    """Results to standard output and trouble to standard error, each on a line clear of any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        is_trouble = record.levelno >= logging.WARNING
        text = f"{record.levelname.lower()}: {self.format(record)}" if is_trouble else self.format(record)
        stream = sys.stderr if is_trouble else sys.stdout
        encoding = stream.encoding or "utf-8"
        # Without tqdm there is no bar, and there may be no memory left to import it.
        write = getattr(getattr(sys.modules.get("tqdm"), "tqdm", None), "write", print)
        write(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
        stream.flush()


def run(program: Callable[[], object], debug: bool = False) -> int:
    """Returns the exit status."""
    log = logging.getLogger("gas_monai")
    log.handlers, log.propagate = [_Console()], False
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    logging.getLogger("tifffile").disabled = not debug  # the reader says what is wrong with a file
    try:
        program()
    except KeyboardInterrupt:
        log.error("Interrupted. What was finished is kept; run the same command to carry on.")
        return 130
    except Exception as error:
        if debug:
            raise
        log.error("%s%s", describe(error), "" if expected_cause(error) else " (`gas --debug …` shows where)")
        return 1
    return 0
