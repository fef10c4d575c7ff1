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
from gas_monai.networks.pathology import usual_name

BAG_FORMAT = 1
MAX_BAG_VALUES = 10**9  # 4 GB; 200,000 tiles of 1,536 features are a third of that
_MPP_AT_1X = 10
_CLAM_RESNET_WIDTH = 1024
_SMALLEST_TILE_PX = 32


@dataclass(frozen=True)
class Bag:
    features: np.ndarray
    coords: np.ndarray | None = None
    tile_px_level0: int | None = None
    # `encoder`, `generator` (a weights hash, or empty for unconverted tiles), `mpp` and `tile_px`, as far as known.
    # `edits` and `roi` are there only if features.json was edited, or a region of interest given.
    # `encoder_weights` is their digest. `cut_by` is there only if another program cut the tiles.
    origin: Mapping[str, Any] = field(default_factory=dict)
    qupath_origin: tuple[int, int] = (0, 0)


def comparable(origin: Mapping[str, Any]) -> dict[str, Any]:
    """What must agree among the bags of one classifier. A bag of ours that names no edits had none."""
    shared = {key: value for key, value in origin.items() if key not in ("edits", "roi")}
    if "encoder" in shared:
        shared["encoder"] = _usual_encoder(str(shared["encoder"]), shared.get("feature_width"))
    pipeline = f"edit {origin['edits']}" if origin.get("edits") else "the shipped one"
    return ({"pipeline": pipeline} if "tile_px" in origin and "cut_by" not in origin else {}) | shared


def _usual_encoder(recorded: str, width: int | None) -> str:
    name, mark, file_hash = recorded.partition("#")
    if (name, width) == ("resnet50", _CLAM_RESNET_WIDTH):  # TRIDENT's name for it; timm's is twice as wide
        return "clam-resnet50"
    is_uncropped = name.startswith("hf") and usual_name(name) == "gigapath"  # as 0.1.0 ran it
    return recorded if is_uncropped else usual_name(name) + mark + file_hash


def bag_of(
    grid: TileGrid,
    regions: Sequence[Region],
    features: np.ndarray | None = None,
    origin: Mapping[str, Any] | None = None,
) -> Bag:
    """Without `features`, a bag of coordinates alone."""
    coords = np.array([(box.x, box.y) for box in map(grid.level0, regions)], np.int64).reshape(-1, 2)
    values = np.empty((len(coords), 0), np.float32) if features is None else features
    origin = {"mpp": grid.mpp, "tile_px": grid.tile_px, **(origin or {})}
    return Bag(values, coords, grid.level0(grid.tile(0, 0)).width, origin, grid.qupath_origin)


def write_bag(path: Path, bag: Bag) -> None:
    # Built in memory, so that a full disk is an ordinary OSError and not a crash inside HDF5.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.attrs.update(gas_format=BAG_FORMAT, gas_origin=json.dumps(bag.origin))
        if bag.coords is not None:  # tile images have no place on a slide
            coords = file.create_dataset("coords", data=bag.coords)
            coords.attrs.update(patch_level=0, patch_size=bag.tile_px_level0, patch_size_level0=bag.tile_px_level0)
            coords.attrs.update(qupath_origin=bag.qupath_origin)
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
            origin.setdefault("encoder", _usual_encoder(str(features.attrs["encoder"]), features.shape[-1]))
        values = features[()].astype(np.float32, copy=False)
        if coords is None:
            return Bag(values, origin=origin)
        places, facts = coords[()], dict(coords.attrs)
        if "target_magnification" in facts and "patch_size" in facts:
            grid = {"tile_px": int(facts["patch_size"]), "mpp": _MPP_AT_1X / float(facts["target_magnification"])}
            origin = {**grid, "cut_by": "TRIDENT", **origin}
        left, top = map(int, facts.get("qupath_origin", (0, 0)))
        return Bag(values, places, _tile_px_level0(facts, places), origin, (left, top))


def _tile_px_level0(facts: Mapping[str, Any], coords: np.ndarray) -> int | None:
    """CLAM leaves its tile size out of the files that have features, but neighbouring tiles lie that far apart."""
    if "patch_size_level0" in facts:
        return int(facts["patch_size_level0"])
    if "patch_size" in facts and (not facts.get("patch_level", 0) or "downsample" in facts):
        return int(facts["patch_size"]) * round(float(np.ravel(facts.get("downsample", 1))[0]))
    if coords.ndim != 2 or coords.shape[1] != 2:
        return None
    steps = []
    for along, across in (coords.T, coords.T[::-1]):
        order = np.lexsort((along, across))
        steps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    lengths, counts = np.unique(np.concatenate(steps), return_counts=True)
    if not len(counts) or counts.max() < max(2, len(coords) / 2):
        return None
    side = int(lengths[counts.argmax()])
    return side if side >= _SMALLEST_TILE_PX else None  # some programs store rows and columns
