"""`gas init`: copies of the bundles to train in and to edit."""

import logging
import shlex
import shutil
import tempfile
from pathlib import Path

from gas_monai.bundle import BUNDLES, bundle_folder
from gas_monai.errors import GasError
from gas_monai.files import write_bytes

log = logging.getLogger(__name__)


def _copy(source: str, target: str) -> None:
    """Stops at the first failure, where copytree would list one for each file."""
    write_bytes(Path(target), Path(source).read_bytes())


def init(folder: Path, bundles: Path | None = None) -> None:
    sources = {name: bundle_folder(name, bundles) for name in BUNDLES}
    if taken := [folder / name for name in BUNDLES if (folder / name).exists()]:
        raise GasError(f"{taken[0]}: already exists, and may hold your changes. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
        for name in BUNDLES:
            ignored = shutil.ignore_patterns("runs", "__pycache__")
            shutil.copytree(sources[name], Path(staging) / name, ignore=ignored, copy_function=_copy)
            (Path(staging) / name / "models").mkdir(exist_ok=True)
        for name in BUNDLES:
            (Path(staging) / name).rename(folder / name)
    log.info("%s: holds %s. From any of them, train with:\n", folder, ", ".join(BUNDLES))
    log.info("    python -m monai.bundle run training --config_file configs/train.json --dataset_dir DATA")
    log.info("\nTo run what you edit there, add --bundles %s to any command.", shlex.quote(str(folder)))
