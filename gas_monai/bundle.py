"""Finds a bundle and loads it. Every interface builds its pipeline from the bundles' JSON through here."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from pydoc import locate
from typing import Any

from gas_monai.errors import GasError
from gas_monai.runtime.imports import import_monai
from gas_monai.runtime.settings import plain, reachable, read_config, refuse_unused, unused

GENERATION, ASSESSMENT, SUPPORT = BUNDLES = ("gas_generation", "gas_assessment", "gas_support")
Workspace = str | Path | None  # a folder that `gas init` made; None for the installed bundles


def bundle_folder(name: str, bundles: Workspace = None) -> Path:
    if bundles is not None:
        if not (Path(bundles) / name / "configs").is_dir():
            raise GasError(f"{bundles}: has no bundle {name}. The three lie side by side, as `gas init` leaves them.")
        return Path(bundles).absolute() / name
    package = Path(__file__).parent
    installed = package / "_bundles" / name
    return installed if installed.is_dir() else package.parent / "bundles" / name


def workspace_of(bundle_root: str | Path) -> Path:
    """Where a bundle's siblings lie: beside it, and never in the installed package unless it does too."""
    return Path(os.path.abspath(bundle_root)).parent  # noqa: PTH100 - `resolve` would follow a linked bundle away


def task_overlay(task: str, bundles: Workspace = None) -> str:
    """The overlay of one of the paper's tasks, or the user's own JSON file."""
    if task.endswith(".json") and Path(task).is_file():
        return str(Path(task).absolute())
    files = sorted(bundle_folder(SUPPORT, bundles).glob("configs/task_*.json"))
    tasks = {file.stem.removeprefix("task_"): file.name for file in files}
    if (overlay := tasks.get(task.casefold().replace("-", "_"))) is None:
        raise GasError(f"There is no task {task!r}. Use one of {', '.join(tasks)}, or the path of a JSON overlay.")
    return overlay


def check_workspace(bundles: Workspace) -> None:
    """Refuses a missing bundle, broken JSON and unused settings in the configs that load alone. Builds nothing."""
    for name in BUNDLES:
        for file in sorted(bundle_folder(name, bundles).glob("configs/[!.]*.json")):
            if not file.read_bytes().lstrip().startswith(b"[") and "imports" in (config := read_config(file)):
                try:
                    refuse_unused(config, file.parent)
                except GasError as error:
                    raise GasError(f"{file}: {error}") from error


class Bundle:
    """A bundle's config, with overlays and overrides. An override of None leaves the bundle's own setting."""

    def __init__(
        self,
        name: str,
        configs: Sequence[str | Path] = ("inference.json",),
        bundles: Workspace = None,
        **overrides: Any,
    ) -> None:
        import_monai()
        from monai.bundle import ConfigParser

        from gas_monai.runtime.workflow import adopt

        files = [Path(c) if Path(c).is_absolute() else bundle_folder(name, bundles) / "configs" / c for c in configs]
        for file in files:
            read_config(file)  # MONAI's own errors name neither the file nor the remedy
        self._overrides = {key: _literal(value) for key, value in overrides.items() if value is not None}
        self._parser = ConfigParser()
        try:
            self._parser.read_config([str(file) for file in files])
            self._parser.update(self._overrides)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise GasError(f"A nested setting names a part that {files[0]} does not have ({error}).") from error
        root = files[0].parents[1]
        if (root / "scripts").is_dir() and str(root) not in sys.path:
            sys.path.insert(1, str(root))  # MONAI's place for a bundle's own code
        with _explained():
            adopt(self._parser, files[0].parent)
            self._parser.parse()  # `run` is a macro
        self._steps("initialize")

    def __getitem__(self, key: str) -> Any:
        """The object that the config builds under `key`."""
        with _explained():
            return self._parser.get_parsed_content(key)

    def only(self, key: str) -> Any:
        """The same, for a caller that takes nothing else: an override that `key` does not use is refused."""
        used = reachable(self._parser.get(), [key])
        for name in self._overrides:
            if re.split("#|::", name)[0] not in used:
                raise unused(name, used, f"The {key} does not use")
        return self[key]

    @property
    def config(self) -> dict[str, Any]:
        return plain(self._parser.get())

    def provide(self, key: str, built: object) -> None:
        """Uses an object that already exists for `key`. Whatever was built before is built anew."""
        self._parser[key] = built

    def run(self) -> Any:
        return self._steps("run")

    def _steps(self, key: str) -> Any:
        """Evaluates a list of expressions in order, and returns the last one's value."""
        steps = self._parser.get(key, [])
        keys = [f"{key}::{index}" for index in range(len(steps))] if isinstance(steps, list) else [key]
        results = [self[step] for step in keys]
        return results[-1] if results else None


def build_quickly(name: str, key: str, bundles: Workspace = None, **overrides: Any) -> tuple[Any, dict[str, Any]]:
    """`Bundle(name)[key]` and its config. MONAI takes seconds to import, so our own slide classes are built without."""
    file = bundle_folder(name, bundles) / "configs/inference.json"
    config = read_config(file) | overrides
    refuse_unused(config, file.parent)

    def build(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(("@", "$", "%")):
            return build(config[value.removeprefix("@")])
        if isinstance(value, dict) and (target := value["_target_"]).startswith("gas_monai.slides."):
            kind: Any = locate(target)
            return kind(**{argument: build(item) for argument, item in value.items() if argument[0] != "_"})
        if isinstance(value, dict | list):
            raise TypeError("only MONAI builds this")
        return value

    if not re.search(r"_(disabled|mode)_", str([config[part] for part in reachable(config, [key])])):
        try:
            return build(config[key]), config
        except (KeyError, TypeError, AttributeError, RecursionError):
            pass  # MONAI either builds it or says why not
    return Bundle(name, bundles=bundles, **overrides)[key], config


@contextmanager
def _explained() -> Iterator[None]:
    from gas_monai.runtime.workflow import explained

    try:
        yield
    except (RuntimeError, ModuleNotFoundError, ValueError) as error:
        if cause := explained(error):
            raise cause from cause.__cause__
        raise


class _Text:
    """Users' text, such as a file named `$x` or `a#b`, which the config parser must not take for code."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __fspath__(self) -> str:
        return self._text

    __str__ = __fspath__


def _literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return _Text(value) if isinstance(value, str) and re.search(r"^[$@%]|#", value) else value
