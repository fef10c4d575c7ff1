"""`gas doctor`: which readers, devices and weights are usable, and the fix for each that is not."""

import importlib
import importlib.util
import logging
from collections.abc import Callable
from functools import partial
from importlib import metadata

from gas_monai.bundle import ASSESSMENT, Workspace, bundle_folder, check_workspace
from gas_monai.errors import GasError, describe
from gas_monai.files import read_record

Check = tuple[str, Callable[[], str], str, bool]  # a name, a trial, its fix, and whether conversion needs it

log = logging.getLogger(__name__)


def _module(name: str) -> str:
    importlib.import_module(name)
    distributions = metadata.packages_distributions().get(name.partition(".")[0], [])
    return ", ".join(f"{package} {metadata.version(package)}" for package in dict.fromkeys(distributions))


def _cucim() -> str:
    from gas_monai.slides.backends.cucim import quiet_cucim

    with quiet_cucim():
        return _module("cucim.clara")


def _findable(name: str) -> str:
    if importlib.util.find_spec(name) is None:
        raise GasError("not installed")
    return "installed"


def _cpu() -> str:
    from gas_monai.parallel import core_count
    from gas_monai.runtime.devices import pick_device, pick_precision

    return f"{core_count()} cores, {pick_precision(pick_device('cpu'))}"


def _gpu(index: int) -> str:
    import torch

    from gas_monai.runtime.devices import gpu_fault, pick_device, pick_precision

    if not torch.cuda.device_count():
        raise GasError("none is listed by a driver" if torch.backends.cuda.is_built() else "this torch has no CUDA")
    if fault := gpu_fault(index):
        raise GasError(fault)
    return f"{torch.cuda.get_device_name(index)}, {pick_precision(pick_device(f'cuda:{index}'))}"


def _gpu_checks() -> list[Check]:
    try:
        count = importlib.import_module("torch").cuda.device_count()
    except Exception:  # the check of the CPU reports it
        count = 0
    if not count:
        fix = "Everything runs on the CPU; for a GPU, install NVIDIA's driver and a CUDA build of torch."
        return [("GPU", partial(_gpu, 0), fix, False)]
    return [(f"GPU {n}", partial(_gpu, n), "Until then this card is not used.", False) for n in range(count)]


def _configs(bundles: Workspace) -> str:
    check_workspace(bundles)
    return str(bundle_folder(ASSESSMENT, bundles).parent)


def _generator(bundles: Workspace) -> str:
    from gas_monai.api import load_converter

    return f"sha256 {load_converter(device='cpu', bundles=bundles).weights_sha256[:12]}"


def _quality_model(bundles: Workspace) -> str:
    from gas_monai.runtime.weights import Weights

    return f"sha256 {Weights(bundle_folder(ASSESSMENT, bundles), ASSESSMENT).sha256[:12]}"


def _cached(repository: str) -> str:
    from gas_monai.networks.backbones import cached_weights

    if not cached_weights(repository):
        raise GasError("not cached; it downloads on first use")
    return "cached"


def _viewer_script() -> str:
    from gas_monai.viewer.assets import require_openseadragon

    require_openseadragon()
    return "packed"


def doctor(bundles: Workspace = None) -> None:
    """Fails only for what `gas convert` needs."""
    backbone = "timm/" + read_record(bundle_folder(ASSESSMENT, bundles) / "models/model.json").get("network", {}).get(
        "backbone", ""
    )
    reinstall = "Reinstall gas-monai."
    restore = "Mend the workspace, or make a new one with `gas init`." if bundles else reinstall
    checks: list[Check] = [
        (
            "OpenSlide (SVS, NDPI, MRXS, DICOM, TIFF)",
            partial(_module, "openslide"),
            "pip install openslide-python openslide-bin",
            True,
        ),
        ("cuCIM (faster SVS and TIFF)", _cucim, "On Linux: pip install cucim-cu13", False),
        ("pyisyntax (iSyntax)", partial(_module, "isyntax"), "pip install pyisyntax", False),
        ("CPU", _cpu, "pip install torch", True),
        *_gpu_checks(),
        ("Bundles", partial(_configs, bundles), restore, True),
        ("Generator weights", partial(_generator, bundles), restore, True),
        ("Quality weights", partial(_quality_model, bundles), restore, False),
        ("Quality backbone and features", partial(_cached, backbone), f"hf download {backbone}", False),
        (
            "Inception, for FID and KID",
            partial(_cached, "timm/inception_v3.tv_in1k"),
            "hf download timm/inception_v3.tv_in1k",
            False,
        ),
        ("Viewer (OpenSeadragon)", _viewer_script, reinstall, False),
        ("Dask (--scheduler)", partial(_findable, "distributed"), "pip install '.[cluster]'", False),
        ("ONNX export", partial(_findable, "onnxruntime"), "pip install '.[export]'", False),
        ("MONAI Deploy", partial(_findable, "holoscan"), "pip install '.[deploy]'", False),
        (
            "MONAI Label",
            partial(_findable, "monailabel"),
            "In an environment of its own: pip install '.[label]'",
            False,
        ),
    ]
    broken = []
    for name, check, fix, is_essential in checks:
        try:
            log.info("ok       %s: %s", name, check())
        except Exception as error:  # reporting any failure is the job
            log.info("missing  %s: %s. Fix: %s", name, describe(error).rstrip("."), fix)
            broken += [name] * is_essential
    if broken:
        raise GasError(f"Conversion cannot run without: {', '.join(broken)}. See the fixes above.")
