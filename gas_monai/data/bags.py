"""Tile coordinates and features in CLAM's `.h5` layout: `coords` (N, 2) as level-0 (x, y), `features` (N, D)."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gas_monai.errors import GasError
from gas_monai.files import atomic
from gas_monai.geometry import Region, TileGrid

BAG_FORMAT = 1
BAG_SUFFIXES = (".h5", ".hdf5", ".pt")
MAX_BAG_VALUES = 10**9  # 4 GB; 200,000 tiles of 1,536 features are a third of that


@dataclass(frozen=True)
class Bag:
    features: np.ndarray
    coords: np.ndarray | None = None
    tile_px_level0: int | None = None
    # `encoder`, `generator` (a weights hash, or empty for unconverted tiles), `mpp` and `tile_px`, as far as known.
    origin: Mapping[str, Any] = field(default_factory=dict)


def level0_coords(grid: TileGrid, regions: Sequence[Region]) -> np.ndarray:
    return np.array([(box.x, box.y) for box in map(grid.level0, regions)], np.int64).reshape(-1, 2)


def write_bag(
    path: Path,
    grid: TileGrid,
    regions: Sequence[Region],
    features: np.ndarray | None = None,
    origin: Mapping[str, Any] | None = None,
) -> None:
    side = grid.level0(grid.tile(0, 0)).width
    # HDF5 writes through a Python file, so that a full disk is an ordinary OSError.
    with atomic(path) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(gas_format=BAG_FORMAT, gas_origin=json.dumps(origin or {}))
        coords = file.create_dataset("coords", data=level0_coords(grid, regions))
        coords.attrs.update(patch_level=0, patch_size=side, patch_size_level0=side, mpp=grid.mpp, tile_px=grid.tile_px)
        if features is not None:
            file.create_dataset("features", data=features.astype(np.float32))


def read_bag(path: Path) -> Bag:
    """Reads our bags, and CLAM's and TRIDENT's `.h5` and `.pt` as they are."""
    if not path.is_file():
        raise GasError(f"{path}: no such feature bag. Run `gas features`, or correct the manifest.")
    try:
        bag = _read_tensor(path) if path.suffix.lower() == ".pt" else _read_h5(path)
    except GasError:
        raise
    except Exception as error:  # h5py and torch each fail in several ways
        raise GasError(f"{path}: is not a feature bag ({str(error)[:100]}). It needs an (N, D) array `features`.") from error
    if bag.features.ndim != 2 or not bag.features.size or (bag.coords is not None and len(bag.coords) != len(bag.features)):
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
