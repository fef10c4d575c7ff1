"""Unpacks the TCGA lung bags of the test data into one file a slide, as CLAM lays them out."""

import shutil
from pathlib import Path

import numpy as np
import torch

from gas_monai.tables.manifest import read_manifest


def unpack_lung_bags(data: Path, folder: Path) -> Path:
    """Returns the manifest, which lies beside the bags."""
    folder.mkdir(parents=True, exist_ok=True)
    with np.load(data / "bags/tcga-lung.npz") as archive:
        bags = np.split(archive["features"].astype(np.float32), archive["offsets"][1:-1])
    for entry, bag in zip(read_manifest(data / "bags/tcga-lung.csv"), bags, strict=True):
        torch.save(torch.tensor(bag), folder / f"{entry.slide_id}.pt")
    return Path(shutil.copyfile(data / "bags/tcga-lung.csv", folder / "manifest.csv"))
