import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gas_monai.stats.change import structure_change
from gas_monai.stats.estimate import by_group
from gas_monai.stats.faithfulness import detail_kept, glass_change, measure_faithfulness, shortfalls
from gas_monai.stats.nuclei import centre_map, detection_f1, nucleus_contrasts, numbered
from gas_monai.stats.realism import FeatureSet, kid, kid_between_halves, kid_ratio
from tests.samples import tissue_field

MASK = np.zeros((40, 60), int)
MASK[0:10, 0:10], MASK[20:30, 20:30], MASK[20:30, 30:40] = 7, 300, 2


def test_touching_nuclei_are_apart_only_where_they_are_numbered():
    assert (numbered(MASK).max(), numbered(MASK > 0).max(), numbered(0 * MASK).max()) == (3, 2, 0)


def test_contrast_is_in_lightness_against_what_is_near_and_is_no_nucleus():
    image = np.full((40, 60, 3), 255, np.uint8)
    image[MASK > 0], image[MASK == 2], image[:, 45:] = 119, 0, 0  # L* 50 and 0; the black margin is 5 px away
    assert nucleus_contrasts([image], MASK)[0] == pytest.approx([100, 50, 50], abs=0.2)


def test_f1_counts_one_hit_a_nucleus():
    assert detection_f1(centre_map(MASK), MASK) == 1
    marks = np.zeros(MASK.shape, int)
    marks[21, 21], marks[29, 29], marks[5, 5], marks[5, 50] = 1, 2, 3, 4  # two in one nucleus, and one in none
    assert detection_f1(centre_map(marks), MASK) == pytest.approx(2 * 2 / (4 + 3))


@pytest.mark.parametrize(("kept", "is_flagged"), [(1.2, False), (0.85, False), (0.75, True), (0.65, True)])
def test_the_change_score_flags_a_field_whose_nuclei_all_fade(kept, is_flagged):
    field = tissue_field()
    faded = cv2.addWeighted(field, kept, np.full_like(field, cv2.mean(field)[:3]), 1 - kept, 0)
    change = structure_change(field, faded)
    assert change.faded == pytest.approx(max(1 - kept, 0), abs=0.04)
    assert change.flagged == is_flagged and max(change.added, change.lost) < 0.6


def test_the_measures_see_fading_that_nucleus_auroc_cannot():
    mask = np.tile(MASK > 0, (2, 2))
    before, after = (
        np.where(mask[..., None], colour, (220, 160, 200)).astype(np.uint8)
        for colour in ((90, 50, 130), (155, 105, 165))
    )
    measures = measure_faithfulness(before, after, mask)
    assert measures["nucleus_auroc_drop"] == 0 and measures["nuclei_faded"] == 1
    assert measures["contrast"] == pytest.approx(0.48, abs=0.02)
    assert shortfalls({"contrast_median": 0.8, "contrast_worst": 0.9, "glass_change": 3}) == pytest.approx(
        {"contrast_median": 2, "glass_change": 2}
    )


def test_detail_ignores_a_change_of_stain_and_dim_glass_counts_as_glass():
    field = tissue_field(256)
    assert detail_kept(field, field // 2 + 60) > 0.999 and detail_kept(field, field[::-1]) < 0.2
    dim = np.full((40, 40, 3), (222, 217, 215), np.uint8)
    assert glass_change(dim, dim - 6) == 6


@given(st.integers(0, 2**31))
def test_an_interval_is_no_narrower_for_repeating_a_patients_images(seed):
    values, patients = np.random.default_rng(seed).normal(size=8), list("abcdefgh")
    once, thrice = by_group(np.mean, values, patients), by_group(np.mean, np.tile(values, 3), patients * 3)
    assert (thrice.low, thrice.high) == pytest.approx((once.low, once.high)) and once.low < values.mean() < once.high
    assert by_group(np.mean, values, list("aaaabbbb")).low is None


@given(st.integers(0, 2**31))
def test_the_floor_is_what_patients_differ_by_and_the_ratio_is_of_two_kids(seed):
    rng, patients = np.random.default_rng(seed), np.repeat(np.arange(8), 20).astype(str)

    def features(shift=0.0, between_patients=0.0):
        own = between_patients * rng.normal(size=(8, 16)).repeat(20, 0)
        return FeatureSet(rng.normal(size=(160, 16)) + shift + own, patients, patients)

    real, frozen, generated = features(), features(1.0), features(0.5)
    assert kid_ratio(generated, frozen, real).value == pytest.approx(
        kid(generated, real).value / kid(frozen, real).value
    )
    assert abs(kid_between_halves(real).value) < 0.1 < 0.5 < kid_between_halves(features(between_patients=1)).value


def test_a_steep_change_of_hue_alone_adds_no_nucleus():
    pink = np.full((256, 256, 3), (200, 95, 145), np.uint8)
    red, purple = (cv2.circle(pink.copy(), (128, 128), 9, colour, -1) for colour in ((190, 20, 60), (100, 55, 130)))
    assert not structure_change(red, purple).flagged and structure_change(pink, purple).flagged
