"""Whether a run that is asked to resume is the run that was started."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gas_monai import __version__
from gas_monai.errors import GasError

# How long, where and on what it runs. The data is compared by content, and kept weights bring their own shape.
_MAY_CHANGE = {
    *("epochs", "patience", "min_steps", "device", "precision", "cache_gib", "weights", "shape", "resume"),
    *("bundle_root", "dataset_dir", "features_dir", "output_dir", "tracking_dir", "parent_run_id"),
    *("imports", "initialize", "finalize"),
}
_CHOOSE_THE_DATA = ("seed", "test_fold", "folds", "validation_share", "train_on", "classes", "criteria")


def refuse_another_run(path: Path, started: Mapping[str, Any], config: Mapping[str, Any], data: str | None) -> None:
    """`started` is the run's record at `path`. Another release's config differs throughout, and is compared less."""
    before = started.get("config", {})
    is_alike = "data" in started and started.get("version") == __version__
    names = (before.keys() | config.keys()) - _MAY_CHANGE if is_alike else before.keys() & set(_CHOOSE_THE_DATA)
    if changed := sorted(name for name in names if _text(before.get(name)) != _text(config.get(name))):
        was = (
            f"another {name}" if isinstance(before.get(name), dict) else f"{name} {_text(before.get(name))}"
            for name in changed
        )
        raise GasError(
            f"{path.parent}: was started with {', '.join(was)}. Resume with the settings in {path.name}, or start a "
            "new run in another folder."
        )
    if started.get("data") not in (None, data):
        raise GasError(
            f"{path.parent}: was started on other files, labels or patients, from {before.get('dataset_dir')}. Resume "
            "with those, or start a new run in another folder."
        )


def _text(value: Any) -> str:
    """A fold is the same whether it came as a number or as text."""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
