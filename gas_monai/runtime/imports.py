"""Imports MONAI in half the time and leaves it whole: each slow optional package loads when MONAI first uses it.

MONAI asks for all of them through its `optional_import`, which is wrapped for the length of its own import.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any

_SLOW = {"cupy", "cupyx", "jsonschema", "matplotlib", "mlflow", "pandas", "pydicom", "scipy", "skimage", "sklearn"}
_SLOW |= {"h5py", "huggingface_hub", "nibabel", "onnx", "onnxruntime", "requests", "torchvision"}
_importing = threading.RLock()


def import_monai() -> None:
    """Does nothing where the program has imported MONAI itself."""
    with _importing:
        if "monai" in sys.modules:
            return
        sys.meta_path.insert(0, finder := _Finder())
        try:
            importlib.import_module("monai.bundle")
        finally:
            sys.meta_path.remove(finder)


@contextmanager
def hidden(*packages: str) -> Iterator[None]:
    """Those not yet imported seem not to be installed."""
    names = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


class _Finder:
    """Steps in while two of MONAI's modules are run, before its others take anything from them."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        run = {"monai.utils.module": self._run_wrapping, "monai.utils.jupyter_utils": self._run_without_plots}.get(name)
        if not (run and (spec := importlib.machinery.PathFinder.find_spec(name, path))):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_once(module: Any) -> None:
            del loader.exec_module
            run(execute, module)

        loader.exec_module = execute_once
        return spec

    def _run_wrapping(self, execute: Callable[[Any], None], module: Any) -> None:
        execute(module)
        module.optional_import = self._deferring(module.optional_import)

    def _run_without_plots(self, execute: Callable[[Any], None], module: Any) -> None:
        """This one imports pyplot by a plain statement."""
        with hidden("matplotlib"):
            execute(module)
        module.plt, module.has_matplotlib = module.optional_import("matplotlib.pyplot")

    def _deferring(self, optional_import: Callable[..., tuple[Any, bool]]) -> Callable[..., tuple[Any, bool]]:
        @wraps(optional_import)
        def deferring(module: str, *args: Any, **kwargs: Any) -> tuple[Any, bool]:
            package, now = module.partition(".")[0], partial(optional_import, module, *args, **kwargs)
            if self in sys.meta_path and package in _SLOW and package not in sys.modules and _is_installed(package):
                return _Deferred(package, now), True
            return now()

        return deferring


@cache
def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


class _Deferred:
    """Stands for a module, a function or a class. On first use MONAI gets the real ones of that whole package."""

    def __init__(self, package: str, load: Callable[[], tuple[Any, bool]]) -> None:
        vars(self).update(_package=package, _load=cache(load))

    def _real(self) -> Any:
        if not self._load.cache_info().currsize:
            _replace_stand_ins(self._package)
        return self._load()[0]

    def __getattr__(self, name: str) -> Any:
        if name in ("__wrapped__", "__warningregistry__", "__origin__"):  # asked of anything by tools that look around
            raise AttributeError(name)
        return getattr(self._real(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, _Deferred):  # MONAI assigns a package its own submodule, which is then loaded with it
            _submodules.append(value)
        else:
            setattr(self._real(), name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._real()(*args, **kwargs)

    def __instancecheck__(self, instance: object) -> bool:
        """Nothing is an instance of a class that has not been imported."""
        return self._package in sys.modules and isinstance(instance, self._real())

    def __mro_entries__(self, _: object) -> tuple[type]:
        return (self._real(),)


_submodules: list[_Deferred] = []


def _replace_stand_ins(package: str) -> None:
    """An `except` clause, for one, takes nothing but the real class."""
    for submodule in _submodules:
        if submodule._package == package:
            submodule._load()
    for name, module in list(sys.modules.items()):
        if name.startswith("monai.") and module:
            for key, value in list(vars(module).items()):
                if type(value) is _Deferred and value._package == package:
                    setattr(module, key, value._load()[0])
