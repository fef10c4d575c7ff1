import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gas_monai.data.augmentations import RandScand, RandSoftend, RandStaind
from gas_monai.data.freezing import RandFreezed
from gas_monai.networks.stain import GOOD_STAIN, mean_stain
from gas_monai.slides.phantom import draw_phantom
from gas_monai.stats.faithfulness import detail_kept

PHANTOM = draw_phantom(600, 500)
PLACE = np.s_[150:342, 120:280]
ITEM = {"image": PHANTOM.pixels[PLACE].copy(), "nuclei": PHANTOM.nuclei[PLACE].copy()}


def frozen(seed=0, item=ITEM, **settings):
    return RandFreezed(**settings).set_random_state(seed)(item)


@given(st.integers(0, 2**31))
def test_gaps_spare_nuclei_and_wide_ones_are_in_the_target_too(seed):
    result = frozen(seed, ITEM | {"target": ITEM["image"]}, gap_prob=1, gap_area=(0.2, 0.2), gap_sigma=(5, 5))
    is_open = result["gaps"] > 0.99
    assert 0.15 < result["gaps"].mean() < 0.21 and not (is_open & ITEM["nuclei"]).any()
    assert result["image"][is_open].min() > 235 and result["target"][is_open].min() > 235
    assert np.array_equal(result["target"][result["gaps"] == 0], ITEM["image"][result["gaps"] == 0])


def test_a_seed_fixes_the_damage_and_the_input_is_left_alone():
    before = ITEM["image"].copy()
    assert np.array_equal(frozen(1)["image"], frozen(1)["image"])
    assert not np.array_equal(frozen(1)["image"], frozen(2)["image"])
    assert np.array_equal(ITEM["image"], before)


def test_freezing_smudges_and_darkens_and_needs_no_mask():
    damaged = frozen(item={"image": ITEM["image"]}, smudge=(1, 1), gap_prob=0)["image"]
    assert detail_kept(ITEM["image"], damaged, sigma=1) < 0.92
    assert damaged.mean() < ITEM["image"].mean() - 3


def test_an_intact_crop_only_takes_the_frozen_stain():
    stain = np.array([[170.0, 110, 160], [70, 40, 100]])
    result = frozen(item=ITEM | {"frozen_stain": stain}, intact_share=1)["image"]
    assert mean_stain(result, ITEM["nuclei"], np.array(GOOD_STAIN)) == pytest.approx(stain, abs=8)
    assert detail_kept(ITEM["image"], result) > 0.95


def test_glass_stays_glass():
    glass = np.full((64, 64, 3), 244, np.uint8)
    assert np.array_equal(RandStaind("image", jitter=1)({"image": glass})["image"], glass)
    assert cv2.absdiff(frozen(item={"image": glass})["image"], glass).max() <= 2


@pytest.mark.parametrize("kind", [RandStaind, RandSoftend, RandScand])
def test_an_augmentation_changes_its_keys_alike_and_only_as_often_as_asked(kind):
    item = {"a": ITEM["image"], "b": ITEM["image"]}
    changed = kind(["a", "b"]).set_random_state(0)(item)
    assert np.array_equal(changed["a"], changed["b"]) and 0 < cv2.absdiff(changed["a"], item["a"]).mean() < 30
    assert kind(["a", "b"], prob=0)(item)["a"] is item["a"]
