"""A quicker start for the `gas` command. Only for a process that runs nothing but our own bundles."""

import gc
import importlib
import os
import sys

# MONAI imports every optional package that it finds, which takes longer than converting a small slide.
_UNUSED_BY_MONAI_HERE = (
    *("clearml", "cupy", "einops", "h5py", "huggingface_hub", "itk", "jsonschema", "lmdb", "matplotlib", "mlflow"),
    *("monai.deploy", "nibabel", "onnx", "onnxruntime", "pandas", "pydicom", "requests", "scipy", "skimage", "sklearn"),
    *("tensorboard", "torchvision", "transformers", "zarr"),
)


def import_quickly(trains: bool = False, encodes: bool = False) -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, for the tensors too large for malloc to reuse
    gc.disable()  # imports make no garbage worth the search
    try:
        _import_monai_without((*_UNUSED_BY_MONAI_HERE, *["ignite"] * (not trains)))
        if encodes:
            importlib.import_module("timm")
    finally:
        gc.freeze()
        gc.enable()


def _import_monai_without(packages: tuple[str, ...]) -> None:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("monai")
    finally:
        for name in hidden:
            del sys.modules[name]
