import pytest
import torch

from gas_monai.losses.faithfulness import FAITHFULNESS_TERMS, contrast_loss
from gas_monai.networks.encoders import to_tensor
from tests.samples import tissue_field

FROZEN = to_tensor(tissue_field(128))[None]


def test_flattening_faint_nuclei_costs_and_lightening_them_does_not():
    faint = FROZEN.mean() + (FROZEN - FROZEN.mean()) / 4
    assert contrast_loss(faint, faint + 0.1) < 0.01
    assert contrast_loss(faint, faint / 2) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("name", FAITHFULNESS_TERMS)
def test_every_term_has_a_finite_gradient_on_bare_glass(name):
    glass = torch.full((2, 3, 96, 96), 0.9)
    generated = glass.clone().requires_grad_()
    FAITHFULNESS_TERMS[name](glass, generated).backward()
    assert generated.grad.isfinite().all()
