"""Tile coordinates and features in CLAM's `.h5` layout: `coords` (N, 2) as level-0 (x, y), `features` (N, D)."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gas_monai.errors import GasError
from gas_monai.files import write_bytes
from gas_monai.geometry import Region, TileGrid

BAG_FORMAT = 1
MAX_BAG_VALUES = 10**9  # 4 GB; 200,000 tiles of 1,536 features are a third of that


@dataclass(frozen=True)
class Bag:
    features: np.ndarray
    coords: np.ndarray | None = None
    tile_px_level0: int | None = None
    # `encoder`, `generator` (a weights hash, or empty for unconverted tiles), `mpp` and `tile_px`, as far as known.
    # `edits` and `roi` are there only if features.json was edited, or a region of interest given.
    origin: Mapping[str, Any] = field(default_factory=dict)


def comparable(origin: Mapping[str, Any]) -> dict[str, Any]:
    """What must agree among the bags of one classifier. A bag of ours that names no edits had none."""
    shared = {key: value for key, value in origin.items() if key not in ("edits", "roi")}
    pipeline = f"edit {origin['edits']}" if origin.get("edits") else "the shipped one"
    return ({"pipeline": pipeline} if "tile_px" in origin else {}) | shared


def bag_of(
    grid: TileGrid,
    regions: Sequence[Region],
    features: np.ndarray | None = None,
    origin: Mapping[str, Any] | None = None,
) -> Bag:
    """Without `features`, a bag of coordinates alone."""
    coords = np.array([(box.x, box.y) for box in map(grid.level0, regions)], np.int64).reshape(-1, 2)
    values = np.empty((len(coords), 0), np.float32) if features is None else features
    return Bag(
        values, coords, grid.level0(grid.tile(0, 0)).width, {"mpp": grid.mpp, "tile_px": grid.tile_px, **(origin or {})}
    )


def write_bag(path: Path, bag: Bag) -> None:
    # Built in memory, so that a full disk is an ordinary OSError and not a crash inside HDF5.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.attrs.update(gas_format=BAG_FORMAT, gas_origin=json.dumps(bag.origin))
        if bag.coords is not None:  # tile images have no place on a slide
            coords = file.create_dataset("coords", data=bag.coords)
            coords.attrs.update(patch_level=0, patch_size=bag.tile_px_level0, patch_size_level0=bag.tile_px_level0)
        if bag.features.size:
            file.create_dataset("features", data=bag.features)
    write_bytes(path, content.getbuffer())


def has_features(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r", locking=False) as file:
        return "features" in file


def read_bag(path: Path) -> Bag:
    """Reads our bags, and CLAM's and TRIDENT's `.h5` and `.pt` as they are."""
    if not path.is_file():
        raise GasError(f"{path}: no such feature bag. Run `gas features`, or correct the manifest.")
    try:
        bag = _read_tensor(path) if path.suffix.lower() == ".pt" else _read_h5(path)
    except GasError:
        raise
    except Exception as error:  # h5py and torch each fail in several ways
        raise GasError(
            f"{path}: is not a feature bag ({str(error)[:100]}). It needs an (N, D) array `features`."
        ) from error
    if (
        bag.features.ndim != 2
        or not bag.features.size
        or (bag.coords is not None and len(bag.coords) != len(bag.features))
    ):
        raise GasError(f"{path}: its features have the shape {bag.features.shape}, not one row for each tile.")
    if not np.isfinite(bag.features).all():
        raise GasError(f"{path}: some features are not finite. Extract them again.")
    return bag


def _read_tensor(path: Path) -> Bag:
    import torch

    return Bag(torch.load(path, map_location="cpu", weights_only=True).detach().float().numpy())


def _read_h5(path: Path) -> Bag:
    with h5py.File(path, "r", locking=False) as file:
        if file.attrs.get("gas_format", 0) > BAG_FORMAT:
            raise GasError(f"{path}: was written by a newer gas-monai. Upgrade it.")
        features, coords = file["features"], file.get("coords")
        if features.size > MAX_BAG_VALUES:
            raise GasError(f"{path}: holds {features.size:,} values, over the limit of {MAX_BAG_VALUES:,} for one bag.")
        origin = json.loads(file.attrs.get("gas_origin", "{}"))
        if "encoder" in features.attrs:  # TRIDENT's
            origin.setdefault("encoder", str(features.attrs["encoder"]))
        values = features[()].astype(np.float32, copy=False)
        if coords is None:
            return Bag(values, origin=origin)
        is_level0 = coords.attrs.get("patch_level", 0) == 0
        side = coords.attrs.get("patch_size_level0", coords.attrs.get("patch_size") if is_level0 else None)
        return Bag(values, coords[()], None if side is None else int(side), origin)
