"""A quicker start for our own programs. Never for the Python API, whose caller may need what is left out."""

import gc
import importlib
import os

from gas_monai.runtime.imports import hidden, import_monai

# MONAI imports every optional package that it finds, which takes longer than converting a small slide.
_UNUSED_BY_MONAI_HERE = (
    *("clearml", "cucim", "cupy", "einops", "h5py", "huggingface_hub", "itk", "jsonschema", "lmdb", "matplotlib"),
    *("mlflow", "monai.deploy", "nibabel", "onnx", "onnxruntime", "pandas", "pydicom", "requests", "scipy", "skimage"),
    *("sklearn", "tensorboard", "torchvision", "transformers", "zarr"),
)


def import_quickly(runs_engines: bool = False, encodes: bool = False, is_edited: bool = False) -> None:
    """An edited workspace may name any part of MONAI, so nothing is left out for one, only put off."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, for the tensors too large for malloc to reuse
    if not runs_engines:
        start_decoder()
    gc.disable()  # imports make no garbage worth the search
    try:
        if is_edited:
            import_monai()
        else:
            with hidden(*_UNUSED_BY_MONAI_HERE, *["ignite"] * (not runs_engines)):
                importlib.import_module("monai")
        if encodes:
            importlib.import_module("timm")
    finally:
        gc.freeze()
        gc.enable()


def start_decoder() -> None:
    """Its process then imports the slide libraries while this one imports the rest."""
    from gas_monai.slides.backends.isolated import is_isolating, shared_decoder

    if is_isolating():
        shared_decoder()
