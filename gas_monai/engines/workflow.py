"""What every bundle does in `initialize`, and access to the config that MONAI is running."""

import inspect
import json
import re
import sys
from difflib import get_close_matches
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from monai.bundle import ConfigWorkflow

from gas_monai.engines.devices import reuse_freed_memory
from gas_monai.errors import GasError, describe, expected_cause


_STANDARD_IDS = {"run", "bundle_root", "device", "dataset_dir", "dataset", "network", "slide_classifier"}


def _running() -> Any:
    """MONAI gives an expression no handle on its workflow, so it is found among the callers."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            return workflow
        frame = frame.f_back
    return None


def running_config() -> dict[str, Any]:
    return config_of(workflow) if (workflow := _running()) is not None else {}


def config_of(workflow: Any) -> dict[str, Any]:
    """With its overlays and overrides applied."""
    content = workflow.parser.get()
    return json.loads(json.dumps({key: value for key, value in content.items() if key != "_meta_"}, default=str))


def prepare(seed: int | None = None) -> None:
    """Refuses misspelt overrides, which MONAI would ignore, and lets the bundle run from any folder."""
    if Path(sys.argv[0]).parts[-3:] == ("monai", "bundle", "__main__.py"):
        sys.excepthook = _report_in_one_line
    reuse_freed_memory()
    if seed is not None:
        torch.manual_seed(seed)
    if (workflow := _running()) is None:
        return
    settings = config_of(workflow)
    used = set(re.findall(r"@(\w+)", json.dumps(settings)))
    shipped = {key for file in workflow.config_root_path.glob("*.json") for key in _entry_points(file)}
    for key in sorted(settings.keys() - used - shipped - {"save_execute_config", workflow.run_id}):
        guess = get_close_matches(key, used, n=1)
        raise GasError(
            f"Nothing in this bundle uses the setting {key!r}." + (f" Did you mean {guess[0]!r}?" if guess else "")
        )
    if settings.get("bundle_root") == ".":
        workflow.parser["bundle_root"] = str(workflow.config_root_path.absolute().parent)


def _entry_points(file: Path) -> set[str]:
    """Ids of a config file that exist to be run or fetched, which is why nothing need refer to them."""
    content = json.loads(file.read_bytes())
    return {key for key, value in content.items() if isinstance(value, dict | list) or key in _STANDARD_IDS}


def required(name: str, value: Any) -> Any:
    if value is None:
        raise GasError(f"The setting {name} has no default. Pass it as --{name} VALUE.")
    return value


def _report_in_one_line(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if expected_cause(error):
        print(f"error: {describe(error)}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
