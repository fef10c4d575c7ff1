import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gas_monai.networks.detector import NucleusDetector
from gas_monai.networks.encoders import to_tensor
from gas_monai.networks.stain import GOOD_STAIN, GlassGate, Restain, curve_between, mean_stain
from gas_monai.stats.nuclei import nucleus_contrasts

RESTAIN, GOAL = Restain(NucleusDetector([4])), np.array(GOOD_STAIN)
NUCLEI = np.zeros((96, 96), bool)
NUCLEI[np.add.outer((np.arange(96) % 24 - 12) ** 2, (np.arange(96) % 24 - 12) ** 2) < 40] = True


def painted(tissue, nuclei):
    return np.where(NUCLEI[..., None], nuclei, tissue).astype(np.uint8)


@given(st.tuples(st.integers(130, 200), st.integers(90, 190), st.integers(110, 220)), st.integers(35, 80))
def test_a_curve_takes_both_colours_to_their_goal_and_leaves_glass(tissue, darker_by):
    source = np.array([tissue, np.subtract(tissue, darker_by)])
    pixels = np.array([source, [[240, 240, 240], [255, 250, 253]]], np.uint8)
    moved = RESTAIN.applied(pixels, curve_between(source, GOAL))
    assert moved[0] == pytest.approx(GOAL, abs=1) and np.array_equal(moved[1], pixels[1])


def test_nuclei_that_stood_out_more_than_the_goals_keep_their_contrast():
    image = painted((215, 180, 210), (35, 20, 60))
    source, goal = RESTAIN.stains([image], [NUCLEI])
    before, after = nucleus_contrasts([image, RESTAIN.applied(image, curve_between(source, goal))], NUCLEI).mean(1)
    assert after > before * 0.9 and goal[1].sum() < GOAL[1].sum() / 2
    assert np.array_equal(RESTAIN.stains([painted((150, 100, 150), (110, 70, 130))], [NUCLEI])[1], GOAL)


def test_a_field_without_nuclei_or_tissue_has_a_sane_stain():
    none = np.zeros_like(NUCLEI)
    assert mean_stain(painted([244] * 3, [244] * 3), none, GOAL) == pytest.approx(GOAL)
    tissue, nuclei = mean_stain(painted((230, 170, 200), (230, 170, 200)), none, GOAL)
    assert tissue == pytest.approx((230, 170, 200), abs=1) and (nuclei < tissue * 0.7).all()


@pytest.mark.parametrize(
    ("colour", "opening"),
    [
        *(
            (glass, 0)
            for glass in [(244, 244, 244), (222, 217, 215), (205, 204, 206), (208, 218, 235), (232, 226, 200)]
        ),
        *((tissue, 1) for tissue in [(235, 200, 222), (170, 172, 180), (90, 50, 130), (220, 60, 70)]),
    ],
)
def test_the_gate_is_shut_on_clear_dim_blue_and_yellow_glass_and_open_on_tissue(colour, opening):
    gate = GlassGate(1)(to_tensor(painted(colour, colour))[None])[..., 1:-1, 1:-1]
    assert torch.equal(gate, torch.full_like(gate, opening))
