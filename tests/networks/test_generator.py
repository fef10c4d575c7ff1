import pytest
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from gas_monai.bundle import GENERATION, Bundle
from gas_monai.errors import GasError
from gas_monai.networks.encoders import embed_text
from gas_monai.networks.generator import Generator
from gas_monai.networks.layers import SmoothShuffle

NARROW_PAPER = {"widths": (4, 8, 8), "blocks": 6, "light": False, "slide_share": 1.0}


def randomised(**settings):
    torch.manual_seed(0)
    network = Generator(**settings)
    network.text_embedding.normal_()
    return network.calibrated(torch.rand(2, 3, 64, 64) - 0.5)


@pytest.mark.parametrize(("configs", "gflop"), [(["train.json"], (2, 3.5)), (["train.json", "paper.json"], (400, 402))])
def test_the_two_configurations_cost_what_they_should(configs, gflop):
    network = Bundle(GENERATION, configs)["network_def"].eval().to("meta")
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 512, 512, device="meta"))
    assert gflop[0] < counter.get_total_flops() / 1e9 < gflop[1]
    assert len(network.feature_widths) == 5


@pytest.mark.parametrize("settings", [{}, {"widths": (8, 8, 8), "blocks": 1}, NARROW_PAPER])
def test_no_pixel_sees_past_the_halo_and_folding_changes_none(settings):
    network = randomised(**settings)
    halo, cell = network.halo, slice(96, 96 + network.stride)
    image = (torch.rand(1, 3, 208, 208) - 0.5).requires_grad_()
    output = network(image)
    output[..., cell, cell].sum().backward()
    seen = image.grad.abs().sum((0, 1)).nonzero()
    assert cell.start - halo <= seen.min() and seen.max() < cell.stop + halo
    inner = (..., slice(halo, -halo), slice(halo, -halo))
    assert torch.allclose(network.folded()(image)[inner], output[inner], atol=1e-4)


def test_each_adain_layer_gets_its_own_parameters_from_the_text():
    network, image = randomised(), torch.rand(1, 3, 32, 32) - 0.5
    style = network.style_mlp(network.text_embedding)
    parameters = [tuple(layer.affine(style).tolist()) for layer in network.normed_layers() if layer.affine]
    assert len(set(parameters)) == len(parameters) == 6
    before = network(image)
    network.text_embedding.neg_()
    assert not torch.allclose(network(image), before)


def test_every_layer_of_the_published_network_is_used():
    network = Generator(**NARROW_PAPER).eval()
    network(torch.rand(1, 3, 32, 32)).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_the_error_names_quiltnet_and_an_alternative(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("open_clip.create_model", unreachable)
    with pytest.raises(GasError, match=r"QuiltNet.*--text_encoder"):
        embed_text(Bundle(GENERATION, ["train.json"])["text_encoder"], "tissue")


def test_a_text_encoder_without_weights_is_refused():
    with pytest.raises(GasError, match="could not be loaded"):
        embed_text("ViT-S-32", "tissue")


def test_the_shipped_weights_hold_the_embedding_that_their_card_names():
    bundle = Bundle(GENERATION)
    card = bundle["trained"].card
    assert torch.allclose(
        bundle["network"].text_embedding, embed_text(card["text_encoder"], card["style_text"]), atol=1e-4
    )


def test_the_half_resolution_filter_equals_a_shuffle_and_then_a_blur():
    x, taps = torch.randn(2, 12, 9, 7), torch.tensor([0.25, 0.5, 0.25])
    blur = torch.outer(taps, taps).repeat(3, 1, 1, 1)
    assert torch.allclose(SmoothShuffle()(x), F.conv2d(F.pixel_shuffle(x, 2), blur, padding=1, groups=3), atol=1e-6)
