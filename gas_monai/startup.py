"""A quicker start for our own programs. Never for the Python API, whose caller may need what is left out."""

import gc
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# MONAI imports every optional package that it finds, which takes longer than converting a small slide.
_UNUSED_BY_MONAI_HERE = (
    *("clearml", "cupy", "einops", "h5py", "huggingface_hub", "itk", "jsonschema", "lmdb", "matplotlib", "mlflow"),
    *("monai.deploy", "nibabel", "onnx", "onnxruntime", "pandas", "pydicom", "requests", "scipy", "skimage", "sklearn"),
    *("tensorboard", "torchvision", "transformers", "zarr"),
)


def import_quickly(runs_engines: bool = False, encodes: bool = False, is_edited: bool = False) -> None:
    """An edited workspace may name any part of MONAI, so nothing is left out for one."""
    unused = () if is_edited else (*_UNUSED_BY_MONAI_HERE, *["ignite"] * (not runs_engines))
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, for the tensors too large for malloc to reuse
    gc.disable()  # imports make no garbage worth the search
    try:
        with _hidden(*unused):
            importlib.import_module("monai")
        import_decoder_quickly()
        if encodes:
            importlib.import_module("timm")
    finally:
        gc.freeze()
        gc.enable()


def import_decoder_quickly() -> None:
    """cuCIM decodes without CuPy, which takes thirty times as long to import."""
    if importlib.util.find_spec("cucim"):
        from gas_monai.slides.backends.cucim import quiet_cucim

        with _hidden("cupy"), quiet_cucim():
            pass


@contextmanager
def _hidden(*packages: str) -> Iterator[None]:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
