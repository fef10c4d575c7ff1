"""Draws faults on real tiles, and says where it drew them."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from gas_monai.assessment.faults import defocus, fold, poor_staining
from gas_monai.assessment.labels import FAULTS, GOOD, POOR, UNKNOWN
from gas_monai.assessment.sections import (
    GLASS,
    Rng,
    as_bytes,
    blend,
    section_area,
    some_area,
    with_fat,
    with_solid_part,
)
from gas_monai.data.augmentations import RandScand, RandSoftend, RandStaind
from gas_monai.data.freezing import RandFreezed, restained
from gas_monai.networks.stain import GOOD_STAIN
from gas_monai.slides.colours import TISSUE_BELOW

CELLS = 16  # a side; the labels are fitted to a network that has another number of patches
# Of the tissue around a place, the share that new gaps leave it good up to, and make it poor from.
_HARMLESS_GAPS, _HARMFUL_GAPS = 0.09, 0.17
_CLEAR = 200  # the least that a gap has in any channel


@dataclass(frozen=True)
class FaultSimulator:
    """Each fault strikes a tile with `fault_chance`, and ice with `ice_chance`. Other chances are of harmless traits.

    Harmless traits of freezing, such as smudged nuclei, a dark stain and a few gaps, fall on good and poor tiles alike.
    """

    freezing: RandFreezed = field(default_factory=RandFreezed)
    fault_chance: float = 0.2
    ice_chance: float = 0.3
    ice_area: tuple[float, float] = (0.2, 0.6)
    zoom: tuple[float, float] = (0.65, 1.15)
    small_chance: float = 0.25
    frozen_chance: float = 0.5
    stain_chance: float = 0.6
    solid_chance: float = 0.3
    fat_chance: float = 0.07
    edge_chance: float = 0.25
    softness_chance: float = 0.25
    tint_chance: float = 0.35
    jpeg_chance: float = 0.7
    coarse_share: float = 0.45

    def draw_faults(self, count: int, rng: Rng) -> np.ndarray:
        """Which of FAULTS strike each of `count` tiles."""
        return rng.random((count, len(FAULTS))) < [self.ice_chance, *[self.fault_chance] * 3]

    def __call__(
        self,
        tile: np.ndarray,
        is_frozen: bool,
        known: np.ndarray,
        strikes: np.ndarray,
        frozen_stain: np.ndarray | None,
        rng: Rng,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A square tile of RGB bytes with the faults that `strikes` picks, and its labels (FAULTS, CELLS, CELLS).

        `known` is the tile's own grade for each fault, which holds wherever nothing is drawn.
        """
        side, (has_ice, has_fold, has_stain, has_blur) = len(tile), strikes
        struck = np.zeros((len(FAULTS), side, side), np.float32)
        if rng.random() < self.solid_chance:
            tile = as_bytes(with_solid_part(tile.astype(np.float32), rng))
        own_gaps = _fine_gaps(tile)
        if rng.random() < self.fat_chance and not has_ice:
            tile = as_bytes(with_fat(tile.astype(np.float32), rng))
        looks_frozen = not is_frozen and rng.random() < (0.8 if has_ice else self.frozen_chance)
        if looks_frozen and known[2] == GOOD and frozen_stain is not None and rng.random() < 0.75:
            tile = restained(tile, frozen_stain)
        if known[2] == GOOD:
            tile = _changed(RandStaind("image", 0.1, self.stain_chance), rng, image=tile)["image"]
        if has_ice or looks_frozen:
            tile, struck[0] = self._frozen(tile, has_ice, rng)
        if is_frozen:  # its own gaps are the real thing
            struck[0] = np.maximum(struck[0], own_gaps)
        elif looks_frozen:  # nothing tells its own gaps from ice any longer, so they get no label
            struck[0] = np.maximum(struck[0], own_gaps / 2)
        is_edge = rng.random() < self.edge_chance + 0.2 * has_fold
        section = section_area(side, rng, 0.15 if strikes.any() else 0.02) if is_edge else np.ones((side, side), bool)
        image = tile.astype(np.float32)
        if has_stain:
            image, struck[2] = poor_staining(image, restained(tile, np.array(GOOD_STAIN)).astype(np.float32), rng)
        if has_fold:
            image, struck[1] = fold(image, section, rng)
        if is_edge:
            image = blend(image, GLASS, cv2.blur((~section).astype(np.float32), (2, 2)))
        if has_blur:
            image, struck[3] = defocus(image, rng)
        if rng.random() < self.tint_chance:
            image = image * (rng.uniform(0.92, 1.02) * (1 - rng.uniform(0, [0.04, 0.12, 0.05]))).astype(np.float32)
        tile = _changed(RandSoftend("image", (0.3, 0.7), self.softness_chance), rng, image=as_bytes(image))["image"]
        scanner = RandScand("image", (55, 95), self.coarse_share, 2.5, self.jpeg_chance)
        return _changed(scanner, rng, image=tile)["image"], _labels(struck, section, known)

    def _frozen(self, tile: np.ndarray, has_ice: bool, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        """The tile, and how surely each place is harmed by its gaps, from 0 to 1."""
        gap_area = np.full(tile.shape[:2], rng.uniform(0, 0.05) * (rng.random() < 0.5), np.float32)
        if has_ice:
            gap_area = np.maximum(gap_area, rng.uniform(*self.ice_area) * some_area(len(tile), rng, whole=0.6))
        frozen = _changed(self.freezing, rng, image=tile, gap_area=gap_area)
        tissue = (tile[::4, ::4, 1] < TISSUE_BELOW).astype(np.float32)
        opened, around = (cv2.GaussianBlur(v, (0, 0), 7) for v in (frozen["gaps"][::4, ::4] * tissue, tissue))
        return frozen["image"], _harm(opened / (around + 0.02), len(tile))


def _fine_gaps(tile: np.ndarray) -> np.ndarray:
    """The harm of clear spaces under 20 µm wide. Wider ones may be lumens or glass."""
    is_clear = (tile[::2, ::2].min(2) > _CLEAR).view(np.uint8)
    wide = cv2.morphologyEx(is_clear, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (21, 21)))
    fine = cv2.resize((is_clear - wide).astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return _harm(cv2.GaussianBlur(fine, (0, 0), 9), len(tile))


def _harm(gap_share: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(np.clip((gap_share - _HARMLESS_GAPS) / (_HARMFUL_GAPS - _HARMLESS_GAPS), 0, 1), (side, side))


def _changed(transform: Any, rng: Rng, **item: np.ndarray) -> Mapping[Any, np.ndarray]:
    """By a copy with a seed of its own, since tiles are drawn in several threads."""
    seeded: Callable[..., Mapping[Any, np.ndarray]] = copy(transform).set_random_state(int(rng.integers(2**31)))
    return seeded(item)


def _labels(struck: np.ndarray, section: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A cell that a fault only touches is left unknown, and so is glass beside a fault, other than a fold."""
    *shares, on_section = (
        cv2.resize(values, (CELLS, CELLS), interpolation=cv2.INTER_AREA)
        for values in (*struck, section.astype(np.float32))
    )
    labels = np.empty((len(FAULTS), CELLS, CELLS), np.int64)
    for index, (share, grade) in enumerate(zip(shares, known, strict=True)):
        is_fold = FAULTS[index] == "folds"
        is_poor = (share > (0.45 if is_fold else 0.75)) & (on_section > 0.3)
        # A tile that is poor already is so all over, unless for a fold, which could be anywhere.
        is_poor |= (on_section > 0.3) & (grade == POOR and not is_fold)
        labels[index] = np.where(is_poor, POOR, np.where((share < 0.15) & (grade == GOOD), GOOD, UNKNOWN))
    # Nobody can judge the stain or the gaps of what lies under a fold.
    labels[:3:2, (shares[1] > 0.3)] = UNKNOWN
    return labels
