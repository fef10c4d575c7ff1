"""A quicker start for the `gas` command."""

import gc
import importlib
import sys

# MONAI imports every optional package that it finds, which takes longer than converting a small slide.
_UNUSED_BY_MONAI_HERE = (
    *("clearml", "cupy", "einops", "h5py", "huggingface_hub", "itk", "jsonschema", "lmdb", "matplotlib", "mlflow"),
    *("monai.deploy", "nibabel", "onnx", "onnxruntime", "pandas", "pydicom", "requests", "scipy", "skimage", "sklearn"),
    *("tensorboard", "torchvision", "transformers", "zarr"),
)


def import_monai_alone(trains: bool) -> None:
    """Only for a process that runs our own bundles: the MONAI features that need those packages stay off in it."""
    hidden = [name for name in (*_UNUSED_BY_MONAI_HERE, *["ignite"] * (not trains)) if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("monai")
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
