"""Whom the generator behind a bag learned from. A bag names only its hash, so that list is kept beside the bags."""

from functools import lru_cache
from pathlib import Path

from gas_monai.bundle import GENERATION, bundle_folder
from gas_monai.files import read_record, write_json
from gas_monai.ownership import SharedFiles
from gas_monai.runtime.weights import Weights
from gas_monai.tables.patients import Patients


def _list_path(folder: Path, generator: str) -> Path:
    return folder / f"generator-{generator[:12]}.json"


def keep_patients(folder: Path, generator: str, patients: Patients) -> None:
    if patients.records:
        with SharedFiles("generators", [_list_path(folder, generator)]).replacing():
            write_json(_list_path(folder, generator), {"format": 1, "patients": patients.records})


def generators_patients(folder: Path, generator: str) -> Patients:
    """Nobody, where the bags came from converted files whose generator is not the shipped one."""
    if generator and (path := _list_path(folder, generator)).is_file():
        return _listed(path, path.stat().st_mtime_ns)
    return _shipped()[1] if generator and generator.startswith(_shipped()[0]) else Patients({})


@lru_cache(maxsize=8)
def _listed(path: Path, _changed: int) -> Patients:
    return Patients(read_record(path))


@lru_cache(maxsize=1)
def _shipped() -> tuple[str, Patients]:
    weights = Weights(bundle_folder(GENERATION), GENERATION)
    return weights.sha256, Patients(weights.card)
