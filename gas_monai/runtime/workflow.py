"""What every bundle does in `initialize`, and access to the config that MONAI is running."""

import inspect
import json
import re
import sys
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from monai.bundle import ConfigWorkflow

from gas_monai.errors import GasError, describe, expected_cause
from gas_monai.runtime.devices import reuse_freed_memory

_SET_BY_MONAI = {"run", "bundle_root", "device", "dataset_dir", "save_execute_config"}
_NEED_DATA = ("dataset", "evaluator", "train::dataset", "train::trainer")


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
    _refuse_unused(settings, workflow.config_root_path)
    for key, value in settings.items():
        if key.endswith(("_dir", "weights")) and type(value) is int:  # MONAI reads a folder named 2027 as a number
            workflow.parser[key] = str(value)
    if settings.get("bundle_root") == ".":
        workflow.parser["bundle_root"] = str(workflow.config_root_path.absolute().parent)
    if settings.get("dataset_dir") is None:
        provide(workflow, dict.fromkeys(_NEED_DATA, _AwaitingData()))


def provide(workflow: Any, built: Mapping[str, object]) -> None:
    """Has the config use objects that already exist, until it is next changed."""
    workflow.parser.parse()
    workflow.parser.ref_resolver.resolved_content.update(built)


def _refuse_unused(settings: Mapping[str, Any], configs: Path) -> None:
    used = set(re.findall(r"@(\w+)", json.dumps(settings)))
    files = [json.loads(file.read_bytes()) for file in configs.glob("*.json")]
    for key in sorted(settings.keys() - used - _SET_BY_MONAI):
        # What is run or fetched by its id has nothing that refers to it.
        if not any(
            key in file and (file[key] == settings[key] or isinstance(file[key], dict | list)) for file in files
        ):
            guess = "".join(f" Did you mean {match!r}?" for match in get_close_matches(key, used, n=1))
            raise GasError(f"Nothing in this bundle uses the setting {key!r}.{guess}")


def required(name: str, value: Any) -> Any:
    if value is None:
        raise GasError(f"The setting {name} has no default. Pass it as --{name} VALUE.")
    return value


class _AwaitingData:
    """Stands for what cannot be built without data, so that MONAI can inspect a bundle before it is given any."""

    def run(self) -> None:
        required("dataset_dir", None)


def _report_in_one_line(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if expected_cause(error):
        print(f"error: {describe(error)}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
