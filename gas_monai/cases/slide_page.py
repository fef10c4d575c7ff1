"""One slide's report: the verdict, the faults, before and after, flagged changes and the prediction."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.assessment.pictures import worst_fields
from gas_monai.assessment.slide_scores import SlideScores
from gas_monai.assessment.verdict import fault_name
from gas_monai.cases.observer import Observer
from gas_monai.generation.conversion import Conversion
from gas_monai.geometry import Region, TileGrid
from gas_monai.report.page import write_page
from gas_monai.slides.maps import mark_synthetic, section_box, with_scale_bar
from gas_monai.stats.change import haematoxylin

_WORST_FIELDS = 3


def write_slide_page(
    path: Path, conversion: Conversion, seen: Observer, scores: SlideScores, content: Mapping[str, Any]
) -> None:
    grid = conversion.tiling.grid
    mpp, (height, width) = grid.mpp * seen.factor, seen.overviews.shape[1:3]
    whole = Region(0, 0, width, height)
    section = section_box(conversion.tiling.tissue, mpp).clipped(whole).within(whole)
    faults = [
        {"name": fault_name(name), "criterion": name, "colour": scores.colour(name), "limit": limit}
        for name in scores.scorer.criteria
        for limit in [scores.scorer.rules.limits[name]]
    ]
    write_page(
        path,
        "case.html",
        faults=faults,
        worst_fields=worst_fields(scores, _WORST_FIELDS),
        overview=_pair(seen.overviews[0][section], seen.overviews[1][section], mpp),
        fields=[_placed(scores.tiling.grid, r, *seen.fields[r]) for r in _telling_fields(scores, seen.fields)],
        flagged=[_placed(grid, region, *pair) | {"score": score} for score, region, *pair in seen.flagged],
        **content,
    )


def _telling_fields(scores: SlideScores, fields: Mapping[Region, tuple[np.ndarray, np.ndarray]]) -> list[Region]:
    """Of the half with the fewest faults, the richest in nuclei and a usual one."""
    harm = dict(zip(scores.regions, scores.poor_cells.sum(1).round().tolist(), strict=True))
    usual_harm = np.median([harm[region] for region in fields])
    sound = [region for region in scores.regions if region in fields and harm[region] <= usual_harm]
    sound.sort(key=lambda region: haematoxylin(fields[region][0]).mean())
    return list(dict.fromkeys([sound[-1], sound[(len(sound) - 1) // 2]]))


def _pair(frozen: np.ndarray, generated: np.ndarray, mpp: float) -> dict[str, Any]:
    return {"frozen": with_scale_bar(frozen, mpp), "generated": mark_synthetic(with_scale_bar(generated, mpp))}


def _placed(grid: TileGrid, region: Region, frozen: np.ndarray, generated: np.ndarray) -> dict[str, Any]:
    box = grid.level0(region)
    return _pair(frozen, generated, grid.mpp) | {"x": box.x, "y": box.y}
