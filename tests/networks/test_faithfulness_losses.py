"""Each loss against a case small enough to work by hand."""

import math

import pytest
import torch
from torch import nn

from gas_monai.generation.detector_training import detector_loss
from gas_monai.losses import faithfulness
from gas_monai.losses.patchnce import PatchNCELoss

GREY = torch.zeros(1, 3, 24, 24)
NUCLEUS = torch.zeros(1, 1, 24, 24)
NUCLEUS[..., 7:17, 7:17] = 1


def with_speck(depth):
    """One pixel in the nucleus's middle. Less its 5 × 5 mean, it is 24/25 of `depth`, and 24 others are 1/25."""
    image = GREY.clone()
    image[..., 12, 12] = depth
    return image


def bare_nce(temperature):
    loss = PatchNCELoss([4], locations=4, temperature=temperature)
    loss.heads = nn.ModuleList([nn.Identity()])
    return loss


def test_patchnce_is_the_cross_entropy_of_finding_each_patch_among_its_own_images():
    patches, loss = torch.eye(4).reshape(1, 4, 2, 2), bare_nce(temperature=0.5)
    assert loss([patches], [3 * patches]) == pytest.approx(math.log(1 + 3 * math.exp(-2)))
    assert loss([patches], [patches.flip(3)]) == pytest.approx(math.log(3 + math.exp(2)))
    assert loss([patches], [torch.ones_like(patches)]) == pytest.approx(math.log(4))
    twins = patches.repeat(2, 1, 1, 1)  # a patch's twin in another image is no negative
    assert loss([twins], [twins]) == pytest.approx(loss([patches], [patches]))


def test_patchnce_pulls_the_output_and_not_the_input():
    source, result = (torch.randn(1, 4, 2, 2, requires_grad=True) for _ in range(2))
    bare_nce(0.07)([source], [result]).backward()
    assert source.grad is None and result.grad.abs().sum() > 0


def test_pixels_see_a_tint_and_detail_sees_a_speck():
    assert faithfulness.pixel_loss(GREY + 0.25, GREY) == 0.25
    assert faithfulness.detail_loss(GREY + 0.25, GREY) == pytest.approx(0, abs=1e-7)
    assert faithfulness.detail_loss(with_speck(0.5), GREY) == pytest.approx(0.5 * 48 / 25 / 24**2)


def test_features_count_each_map_by_its_own_strength():
    targets = [torch.full((1, 2, 3, 3), 2.0), torch.full((1, 8, 1, 1), 100.0)]
    assert faithfulness.feature_loss([targets[0] + 1, targets[1] - 10], targets) == pytest.approx((0.5 + 0.1) / 2)


def test_agreement_is_the_divergence_from_what_the_detector_saw_before():
    even, sure = torch.zeros(1, 2, 4, 4), torch.full((1, 2, 4, 4), math.log(3))
    divergence = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    assert faithfulness.agreement_loss(sure, sure) == 0
    assert faithfulness.agreement_loss(even, sure) == pytest.approx((1 + 4) * divergence, rel=1e-5)


@pytest.mark.parametrize(("after", "expected"), [(0.2, 0.35), (0.5, 0.05), (0.6, 0)])
def test_contrast_costs_what_a_nucleus_lacks_of_its_gain_however_light_the_field(after, expected):
    frozen, generated = GREY - 0.5 * NUCLEUS, GREY + 0.3 - after * NUCLEUS
    assert faithfulness.contrast_loss(generated, frozen, NUCLEUS, gain=1.1) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("before", "after", "excess"), [(0, 0.2, 0.2), (0.1, 0.2, 0), (0.1, 0.5, 0.2), (0.1, 0, 0.1)])
def test_chromatin_may_be_strengthened_but_not_invented_or_wiped(before, after, excess):
    loss = faithfulness.chromatin_loss(with_speck(after), with_speck(before), NUCLEUS, most_gain=3)
    assert loss == pytest.approx(excess * 48 / 25 / 8**2, abs=1e-7)
    assert faithfulness.chromatin_loss(with_speck(after), with_speck(before), 0 * NUCLEUS) == 0


def test_the_detectors_loss_weighs_centres_more():
    assert detector_loss(torch.zeros(1, 2, 4, 4), torch.ones(1, 2, 4, 4)) == pytest.approx(7 * math.log(2))


@pytest.mark.parametrize("term", [faithfulness.contrast_loss, faithfulness.chromatin_loss])
def test_a_term_on_nuclei_has_a_finite_gradient_on_bare_glass(term):
    glass = torch.full((2, 3, 96, 96), 0.9)
    generated = glass.clone().requires_grad_()
    term(generated, glass, torch.zeros(2, 1, 96, 96)).backward()
    assert generated.grad.isfinite().all()


def test_hue_sees_a_tint_and_no_change_of_brightness():
    assert faithfulness.hue_loss(with_speck(0.5) + 0.2, GREY) < 2e-4
    red = GREY + torch.tensor([0.3, 0, 0])[:, None, None]
    assert faithfulness.hue_loss(red, GREY) == pytest.approx(((0.2**2 + 2 * 0.1**2) / 3) ** 0.5, abs=1e-5)
