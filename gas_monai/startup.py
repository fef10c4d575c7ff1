"""A quicker start for our own programs. Never for the Python API, whose caller may need what is left out."""

import gc
import importlib.util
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
        _import_without("monai", (*_UNUSED_BY_MONAI_HERE, *["ignite"] * (not trains)))
        import_decoder_quickly()
        if encodes:
            importlib.import_module("timm")
    finally:
        gc.freeze()
        gc.enable()


def import_decoder_quickly() -> None:
    """cuCIM decodes without CuPy, which takes thirty times as long to import."""
    if importlib.util.find_spec("cucim"):
        _import_without("cucim", ("cupy",))


def _import_without(module: str, packages: tuple[str, ...]) -> None:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
