"""What a bundle needs of MONAI's workflow: its own config, its own folder, and errors that a person can read.

`python -m monai.bundle run` gives a config no handle on the parser that holds its overlays and overrides, and has no
hook but the config's own expressions. So `_callers` looks for the parser among the calling frames. Nothing else
here reaches into MONAI: the config is read and changed through `ConfigParser`'s public indexing.
"""

import inspect
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from gas_monai import process
from gas_monai.errors import GasError, describe, expected_cause
from gas_monai.runtime.settings import configs_in, plain, refuse_unused, wiring_digest
from gas_monai.runtime.store import note_store_of
from gas_monai.runtime.weights import read_card

log = logging.getLogger(__name__)


def prepare(seed: int | None = None) -> None:
    """Every config's `initialize`. Under MONAI's own workflow it does what `Bundle` does before it."""
    parser: Any = next(_callers(ConfigParser), None)
    if workflow := next((found for found in _callers(ConfigWorkflow) if found.parser is parser), None):
        is_command = Path(sys.argv[0]).parts[-3:] == ("monai", "bundle", "__main__.py")
        if is_command:
            process.take_over()
            workflow.run = _exiting_in_one_line()(workflow.run)
        with _exiting_in_one_line() if is_command else nullcontext():
            configs = workflow.config_root_path.absolute()
            adopt(parser, configs, workflow.run_id)
            if parser.get("dataset_dir") is None and (configs.parent / "models/model.json").is_file():
                # `monai.bundle.load` fills the `network_def` of train.json with these weights, and checks nothing.
                _take_shape_of(configs.parent / "models", parser, configs, entirely=True)
    if seed is not None:
        torch.manual_seed(seed)


def adopt(parser: Any, configs: Path, *run_ids: str) -> None:
    """Refuses settings that nothing uses, and lets the bundle whose `configs` these are run from any folder."""
    refuse_unused(parser.get(), configs, *run_ids)
    note_store_of(configs.parent)
    for name, value in list(parser.get().items()):
        if name.endswith(("_dir", "weights")) and type(value) is int:  # MONAI reads a folder named 2027 as a number
            parser[name] = str(value)
        elif not name.endswith("_dir") and isinstance(value, str) and value in ("true", "false", "null"):
            parser[name] = json.loads(value)  # and `--resume false` as text, which is true
    if parser.get("bundle_root") == ".":
        root = str(configs.parent)  # MONAI rewrites any `#` in a string, unless it is escaped in an expression
        parser["bundle_root"] = "$" + repr(root).replace("#", r"\x23").replace("@", r"\x40") if "#" in root else root
    resumed = Path(str(parser.get("output_dir")), "model.pt")
    weights = resumed if parser.get("resume") and resumed.is_file() else parser.get("weights")
    if weights and not str(weights).startswith(("$", "@")):
        _take_shape_of(weights, parser, configs)


def _take_shape_of(weights: Any, parser: Any, configs: Path, entirely: bool = False) -> None:
    """A training config's `shape` is that of a new network; weights to fine-tune or resume bring their own.

    What an overlay or an override asks for stays, so that weights that do not fit it are refused.
    """
    if not isinstance(shape := parser.get("shape"), dict):
        return
    trained = read_card(weights)["network"]
    defaults = [
        file["shape"] for file in configs_in(configs) if "imports" in file and isinstance(file.get("shape"), dict)
    ]
    for key, value in plain(shape).items():
        is_default = not isinstance(value, str) and any(default.get(key, ...) == value for default in defaults)
        if value != trained.get(key) and (entirely or is_default):
            parser[f"shape::{key}"] = trained.get(key)
            if not entirely and repr(key) in str(parser.get("network_def")):
                log.warning("The network takes its %s from the weights: %s, not %s.", key, trained.get(key), value)


def running_config() -> dict[str, Any]:
    """The config that the calling expression is part of, with its overlays and overrides applied."""
    return plain(next(_callers(ConfigParser)).get())


def edits_to(parts: Sequence[str], shipped: str) -> str:
    """What records and bags say of an edited pipeline: its hash, or nothing while that is the `shipped` one."""
    digest = wiring_digest(running_config(), parts)
    return "" if digest == shipped else digest


def required(name: str, value: Any) -> Any:
    if value is None:
        raise GasError(f"The setting {name} has no default. Pass it as --{name} VALUE.")
    return value


def _callers(kind: type) -> Iterator[Any]:
    """The objects of this kind whose methods are running, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(caller := frame.f_locals.get("self"), kind):
            yield caller
        frame = frame.f_back


def explained(error: BaseException) -> BaseException | None:
    """The failure that a user can act on, out of the errors in which MONAI's parser wraps it."""
    if cause := expected_cause(error):
        return cause
    text = str(error).partition("\n")[0]
    if text.startswith(("Cannot locate class", "the referring item")):
        return GasError(f"A config names something that does not exist. {text}")
    if text.startswith("Failed to instantiate") and error.__cause__:
        name = text.split("'")[1]
        return explained(error.__cause__) or GasError(f"A config's {name} cannot be built: {describe(error.__cause__)}")
    return None


@contextmanager
def _exiting_in_one_line() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if cause := explained(error):
            raise SystemExit(f"error: {describe(cause)}") from None
        raise
