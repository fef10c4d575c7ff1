"""What a command's INPUT stands for: slides, plain images, folders of them, or manifests."""

import os
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.geometry import own_or_given
from gas_monai.ownership import is_own_map
from gas_monai.tables.manifest import NAMING_COLUMNS, Entry, read_manifest, refuse_contradictions, settled, stem
from gas_monai.tables.table import TABLE_SUFFIXES, read_table

IMAGE_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".ndpi", ".mrxs", ".dcm", ".isyntax", ".scn", ".bif", ".vms", ".svslide"),
    *(".tf2", ".tf8", ".qptiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp"),
)
BAG_SUFFIXES = (".h5", ".hdf5", ".pt")
Inputs = str | Path | Iterable[str | Path]


def images_in(folder: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The folder's own slides and images, without hidden files or the maps that lie beside our outputs."""
    files = (file for file in folder.iterdir() if not (file.name.startswith(".") or is_own_map(file) or file.is_dir()))
    images = sorted(file for file in files if file.suffix.lower() in suffixes)
    return sorted({dicom_series(file) or file: file for file in reversed(images)}.values())


def dicom_series(file: Path) -> str:
    """A DICOM slide is a series of files, any one of which opens it. Empty for any other file."""
    if file.suffix.lower() != ".dcm":
        return ""
    import pydicom

    try:
        return str(
            pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]).SeriesInstanceUID
        )
    except Exception:  # the reader will say what is wrong with it
        return ""


def entry_for(path: Path, mpp: float | None = None) -> Entry:
    return Entry(slide_id=stem(path), case_id=stem(path), path=path.absolute(), mpp=mpp)


def list_inputs(inputs: Inputs | None, mpp: float | None = None, bags: bool = False) -> list[Entry]:
    """One entry a file. `mpp` stands in where a manifest gives none. With `bags`, a folder may hold those instead."""
    if inputs is None:  # a bundle that has not been given data yet
        return []
    entries: list[Entry] = []
    for path in map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
        if path.is_dir():
            if not (images := images_in(path) or images_in(path, BAG_SUFFIXES if bags else ())):
                raise GasError(f"{path}: holds no slides or images. Name the folder that has the files, or a manifest.")
            entries += (entry_for(image, mpp) for image in images)
        elif path.suffix.lower() in TABLE_SUFFIXES:
            entries += (replace(entry, mpp=own_or_given(entry.mpp, mpp)) for entry in read_manifest(path))
        else:
            entries.append(entry_for(path, mpp))
    if not entries:
        raise GasError("No input was given. Name a slide, an image, a folder or a manifest.")
    refuse_contradictions(entries, "The input")
    files: dict[object, Entry] = {}
    for entry in entries:
        key = entry.features if bags and entry.features else entry.path or entry.features or entry.slide_id
        if entry.cells or key not in files:  # a row says more than the file's name
            files[key] = entry
    return settled(list(files.values())) if any(entry.split for entry in entries) else list(files.values())


def find_manifest(dataset: Path) -> Path | None:
    """`dataset` itself when it is a file, else the one table in that folder, else None."""
    if dataset.is_file():
        return dataset
    if not dataset.is_dir():
        raise GasError(f"{dataset}: no such folder or manifest. Check --dataset_dir.")
    tables = sorted(file for file in dataset.glob("[!.]*") if file.suffix.lower() in (".csv", ".tsv"))
    tables = tables or [file for file in sorted(dataset.glob("[!.~]*.xlsx")) if _is_manifest(file)]
    if len(tables) > 1:
        raise GasError(f"{dataset}: holds {len(tables)} tables. Name the manifest itself, such as {tables[0]}.")
    return tables[0] if tables else None


def _is_manifest(workbook: Path) -> bool:
    """Workbooks of other notes often lie beside slides."""
    try:
        return bool(read_table(workbook, NAMING_COLUMNS).rows)
    except GasError as error:
        if "no header row" in str(error):
            return False
        raise


def split_for_training(entries: Sequence[Entry], validation_share: float, seed: int) -> tuple[list[Entry], list[Entry]]:
    """(training, validation): the `val` split, or else a share of the patients. No test patient is in either."""
    reserved = {entry.case_id for entry in entries if entry.split in ("val", "test")}
    training = [entry for entry in entries if entry.case_id not in reserved]
    validation = [entry for entry in entries if entry.split == "val"]
    return (training, validation) if validation else hold_out_patients(training, validation_share, seed)


def hold_out_patients(entries: Sequence[Entry], share: float, seed: int) -> tuple[list[Entry], list[Entry]]:
    """Splits into (kept, held out) by patient, holding out `share` of each domain and label, but never all."""
    strata: dict[tuple[str, str], list[str]] = {}
    for case_id, entry in sorted({entry.case_id: entry for entry in entries}.items()):
        strata.setdefault((entry.domain, entry.label), []).append(case_id)
    held: set[str] = set()
    for patients in strata.values():
        count = min(max(round(share * len(patients)), share > 0), len(patients) - 1)
        held.update(random.Random(seed).sample(patients, count))
    return [e for e in entries if e.case_id not in held], [e for e in entries if e.case_id in held]
