"""A slide's faults as pictures: outlines on the overview, and the worst fields with their Grad-CAM."""

from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from gas_monai.assessment.labels import OVERALL
from gas_monai.assessment.scorer import POOR_BELOW
from gas_monai.assessment.slide_scores import SlideScores
from gas_monai.assessment.verdict import fault_name
from gas_monai.slides.maps import OverviewPicture, captioned, draw_outlines, heated, with_scale_bar

_EXPLAINED_TILES = 6


@dataclass(frozen=True)
class Field:
    fault: str
    score: float
    x: int  # at full resolution
    y: int
    outlined: np.ndarray
    grad_cam: np.ndarray


def fault_picture(scores: SlideScores, overview: OverviewPicture, criterion: str = OVERALL) -> np.ndarray:
    """One fault; or for the overall quality, all of them."""
    picture, areas, keys = overview.copy(), scores.summary()["fault_mm2"], {}
    for name in scores.scorer.criteria if criterion == OVERALL else [criterion]:
        picture.outline((ring for outline in scores.outlines(name) for ring in outline.rings), scores.colour(name))
        share = scores.shares[name]
        extent = "cannot be judged" if share is None else f"{share:.0%}, {areas[name]:.2f} mm2"
        keys[f"{fault_name(name)}: {extent}"] = scores.colour(name)
    sample = f", in a sample of {len(scores.regions)} tiles" if scores.is_sample else ""
    return picture.with_legend(f"Faults{sample} (research use only)", keys)


def worst_fields(scores: SlideScores, count: int, poor_only: bool = True) -> list[Field]:
    """The tiles that score lowest for each fault, taking the faults in turn from the gravest."""
    criteria, limits = scores.scorer.criteria, scores.scorer.rules.limits
    judged = [name for name in criteria if scores.shares[name] is not None]
    tissue = np.array([scores.tiling.tissue_share(region) for region in scores.regions])
    rankings, is_sliver = [], tissue < 0.25
    for name in sorted(judged, key=lambda name: -(scores.shares[name] or 0) / limits[name]):
        values = scores.scores[:, criteria.index(name)]
        order = np.lexsort((values, is_sliver))
        order = order[tissue[order] >= scores.tiling.tiler.min_coverage]  # glass can score low too
        rankings.append([(name, index) for index in order[values[order] < POOR_BELOW][:count]])
    chosen = list(filter(None, chain(*zip_longest(*rankings))))
    if judged and not poor_only:
        values = scores.scores[:, [criteria.index(name) for name in judged]]
        order = np.lexsort((values.min(1), is_sliver))
        chosen += [(judged[values[index].argmin()], index) for index in order[:count]]
    firsts: dict[int, str] = {}
    for name, index in chosen:
        firsts.setdefault(index, name)
    return [_field(scores, index, name) for index, name in list(firsts.items())[:count]]


def _field(scores: SlideScores, index: int, criterion: str) -> Field:
    grid, region = scores.tiling.grid, scores.regions[index]
    pixels, box = scores.tiling.slide.read(region, grid.mpp), grid.level0(region)
    outlined = pixels.copy()
    rings = [ring - (region.x, region.y) for outline in scores.outlines(criterion) for ring in outline.rings]
    draw_outlines(outlined, rings, scores.colour(criterion), is_hatched=False)
    heat = heated(pixels, scores.scorer.grad_cam(pixels, criterion)[0] ** 0.5)
    score = float(scores.scores[index, scores.scorer.criteria.index(criterion)])
    return Field(fault_name(criterion), score, box.x, box.y, with_scale_bar(outlined, grid.mpp), heat)


def explanation(scores: SlideScores) -> np.ndarray:
    """The worst tiles above their Grad-CAM."""
    side = scores.tiling.grid.tile_px
    panels = [
        np.vstack(
            [
                captioned(field.outlined, f"{field.fault}: score {field.score:.2f} at x {field.x}, y {field.y}", side),
                captioned(field.grad_cam, "Grad-CAM: green counts towards poor", side),
            ]
        )
        for field in worst_fields(scores, _EXPLAINED_TILES, poor_only=False)
    ]
    return np.hstack(panels or [captioned(np.empty((0, 0, 3), np.uint8), "Nothing can be judged.", side)])
