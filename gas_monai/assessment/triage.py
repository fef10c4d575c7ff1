"""A verdict in seconds, from as few evenly spread tiles as settle it."""

from dataclasses import dataclass

from gas_monai.assessment.scorer import Judged, QualityScorer
from gas_monai.assessment.slide_scores import SlideScores, judge_tiles
from gas_monai.data.sampling import along_z_curve, spread
from gas_monai.geometry import Region
from gas_monai.slides.tiling import Tiling

_FIRST_TILES = 64
_MOST_TILES = 256
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Triage:
    verdict: str
    reason: str
    tiles_scored: int
    tissue_tiles: int
    is_close: bool  # so near a limit that the other tiles could change the verdict

    def describe(self) -> str:
        sample = f" From {self.tiles_scored} of {self.tissue_tiles} tiles{', and near a limit' * self.is_close}."
        return f"{self.verdict.upper()}. {self.reason}{sample * (self.tiles_scored < self.tissue_tiles)}"


def triage(scorer: QualityScorer, tiling: Tiling) -> Triage:
    """`tiling` may be any bundle's."""
    tiling = scorer.tiler(tiling)
    sample, tiles = spread(along_z_curve(tiling.regions), _MOST_TILES), dict[Region, Judged]()
    step = max(len(sample) // _FIRST_TILES, 1)
    while True:
        tiles |= judge_tiles(scorer, tiling, [region for region in sample[::step] if region not in tiles])
        scores = SlideScores.of(scorer, tiling, tiles)
        if not (is_close := _could_change(scores)) or step == 1:
            return Triage(scores.verdict.verdict, scores.verdict.reason, len(tiles), len(tiling.regions), is_close)
        step //= 2


def _could_change(scores: SlideScores) -> bool:
    """By the error of a share at its limit, if each tile were wholly good or poor, which overstates it."""
    rules, count = scores.scorer.rules, len(scores.regions)
    unseen = 1 - count / len(scores.tiling.regions)
    margins = {name: _STANDARD_ERRORS * (at * (1 - at) * unseen / count) ** 0.5 for name, at in rules.limits.items()}
    best, worst = (
        rules({name: share + sign * margins[name] for name, share in scores.shares.items() if share is not None})
        for sign in (-1, 1)
    )
    return best.verdict != worst.verdict
