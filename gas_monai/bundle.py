"""Finds a bundle and loads it. Every interface builds its pipeline from the bundles' JSON through here."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError, expected_cause

GENERATION, ASSESSMENT, SUPPORT = BUNDLES = ("gas_generation", "gas_assessment", "gas_support")


def bundle_folder(name: str) -> Path:
    package = Path(__file__).parent
    installed = package / "_bundles" / name
    return installed if installed.is_dir() else package.parent / "bundles" / name


def task_overlay(task: str) -> str:
    """The overlay of one of the paper's tasks, or the user's own JSON file."""
    if task.endswith(".json") and Path(task).is_file():
        return str(Path(task).absolute())
    tasks = {
        file.stem.removeprefix("task_"): file.name
        for file in sorted(bundle_folder(SUPPORT).glob("configs/task_*.json"))
    }
    if (overlay := tasks.get(task.casefold().replace("-", "_"))) is None:
        raise GasError(f"There is no task {task!r}. Use one of {', '.join(tasks)}, or the path of a JSON overlay.")
    return overlay


class Bundle:
    """A bundle's config, with overlays and overrides. An override of None leaves the bundle's own setting."""

    def __init__(self, name: str, configs: Sequence[str] = ("inference.json",), **overrides: Any) -> None:
        from monai.bundle import ConfigWorkflow
        from monai.bundle.workflows import logger

        folder = bundle_folder(name)
        files = [str(folder / "configs" / config) for config in configs]
        level = logger.level
        logger.setLevel("ERROR")  # it warns that it was asked to leave logging alone
        self._workflow = ConfigWorkflow(files, logging_file=False, workflow_type=None)
        logger.setLevel(level)
        for key, value in overrides.items():
            if value is not None:
                self._workflow.parser[key] = _literal(value)
        self._resolve(self._workflow.initialize)

    def __getitem__(self, key: str) -> Any:
        """The object that the config builds under `key`."""
        return self._resolve(self._workflow.parser.get_parsed_content, key)

    @property
    def config(self) -> dict[str, Any]:
        from gas_monai.runtime.workflow import config_of

        return config_of(self._workflow)

    def provide(self, key: str, built: object) -> None:
        """Uses an object that already exists for `key`."""
        from gas_monai.runtime.workflow import provide

        provide(self._workflow, {key: built})

    def run(self) -> Any:
        return self._resolve(self._workflow.run)[-1]

    @staticmethod
    def _resolve(step: Any, *arguments: str) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module=r"monai\.bundle")  # about `$`, in configs that we ship
                return step(*arguments)
        except RuntimeError as error:
            if cause := expected_cause(error):
                raise cause from cause.__cause__
            raise


class _Text:
    """Users' text, such as a file named `$x` or `@x`, which the config parser must not take for code."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __fspath__(self) -> str:
        return self._text

    __str__ = __fspath__


def _literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return _Text(value) if isinstance(value, str) and re.search(r"^[$@%]|@.*#", value) else value
