"""A region of interest: the polygons of a GeoJSON file from QuPath, in QuPath's full-resolution pixels."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.errors import GasError
from gas_monai.geometry import Region

MAX_ROI_BYTES = 50 * 10**6
_MAX_COORDINATE = 1e9
_CROSSINGS_AT_ONCE = 2_000_000

log = logging.getLogger(__name__)


class Roi:
    """The union of polygons. Each is its outline and then its holes, as (points, 2) arrays of (x, y)."""

    def __init__(self, polygons: Sequence[Sequence[np.ndarray]]) -> None:
        # Each polygon as the (x0, y0, x1, y1) of all its edges.
        self._edges = [
            np.vstack([np.hstack([r, np.roll(r, -1, 0)]) for r in rings]).astype(float) for rings in polygons
        ]
        self._boxes = np.array([[*edges[:, :2].min(0), *edges[:, :2].max(0)] for edges in self._edges])
        self.digest = hashlib.sha256(b"|".join(edges.tobytes() for edges in self._edges)).hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roi) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def mask(self, region: Region, step: tuple[float, float] = (1, 1), origin: tuple[int, int] = (0, 0)) -> np.ndarray:
        """Which pixels of `region` have their centre inside. Each spans `step` full-resolution pixels.

        `origin` is the slide's pixel from which the polygons are measured.
        """
        mask, scale, shift = np.zeros((region.height, region.width), bool), np.tile(step, 2), np.tile(origin, 2)
        boxes = (self._boxes + shift) / scale
        near = (boxes[:, :2] < (region.right, region.bottom)).all(1) & (boxes[:, 2:] > (region.x, region.y)).all(1)
        for index in np.flatnonzero(near):
            left, top, right, bottom = np.floor(boxes[index]).astype(int).tolist()
            part = Region(left, top, right + 1 - left, bottom + 1 - top).clipped(region)
            mask[part.within(region)] |= _filled((self._edges[index] + shift) / scale, part)
        return mask


def _filled(edges: np.ndarray, region: Region) -> np.ndarray:
    """A pixel is inside if an odd number of edges cross its row to its left. No result depends on `region`."""
    first, last = np.clip(np.ceil(np.sort(edges[:, 1::2]) - 0.5), region.y, region.bottom).astype(int).T
    crossings = np.zeros((region.height, region.width + 1), np.uint8)
    crossing = np.flatnonzero(last > first)
    for some in np.array_split(crossing, int((last - first).sum()) // _CROSSINGS_AT_ONCE + 1):
        counts = last[some] - first[some]
        rows = np.arange(counts.sum()) + np.repeat(last[some] - counts.cumsum(), counts)
        x0, y0, x1, y1 = np.repeat(edges[some], counts, 0).T
        columns = np.clip(np.ceil(x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0) - 0.5), region.x, region.right)
        np.bitwise_xor.at(crossings, (rows - region.y, columns.astype(int) - region.x), 1)
    return np.bitwise_xor.accumulate(crossings, 1)[:, :-1].view(bool)


def read_roi(path: Path | str | None) -> Roi | None:
    if path is None:
        return None
    remedy = "In QuPath, select the annotations and use File > Export objects as GeoJSON."
    if not Path(path).is_file():
        raise GasError(f"{path}: no such file. {remedy}")
    if Path(path).stat().st_size > MAX_ROI_BYTES:
        raise GasError(f"{path}: is over the limit of {MAX_ROI_BYTES // 10**6} MB. Export annotations, not cells.")
    try:
        shapes = list(_shapes(json.loads(Path(path).read_bytes())))
        polygons = [[_ring(points) for points in rings] for kind, rings in shapes if kind == "Polygon" and rings]
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise GasError(f"{path}: is not GeoJSON ({type(error).__name__}: {str(error)[:80]}). {remedy}") from error
    if not polygons:
        raise GasError(f"{path}: holds no polygon; points and lines have no area. {remedy}")
    if left_out := len(shapes) - len(polygons):
        log.warning("%s: %d of its shapes have no area, and are left out.", path, left_out)
    return Roi(polygons)


def _shapes(content: Any) -> Iterator[tuple[str, Any]]:
    """The type and coordinates of every single geometry. QuPath writes a collection, a bare list or one feature."""
    if isinstance(content, list):
        for item in content:
            yield from _shapes(item)
    elif content is not None:
        kind = content["type"]
        if inner := {"FeatureCollection": "features", "Feature": "geometry", "GeometryCollection": "geometries"}.get(
            kind
        ):
            yield from _shapes(content[inner])
        elif kind == "MultiPolygon":
            yield from (("Polygon", rings) for rings in content["coordinates"])
        else:
            yield kind, content["coordinates"]


def _ring(points: Any) -> np.ndarray:
    ring = np.array(points, float)
    if ring.ndim != 2 or len(ring) < 3 or ring.shape[1] < 2 or not (np.abs(ring) < _MAX_COORDINATE).all():
        raise ValueError("a polygon needs three or more points of two finite numbers")
    return ring[:, :2]
