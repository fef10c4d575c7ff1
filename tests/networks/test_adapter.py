import huggingface_hub
import pytest
import timm
import torch

from gas_monai.errors import GasError
from gas_monai.losses.quality import CriteriaLoss
from gas_monai.networks import encoders
from gas_monai.networks.adapter import Adapter, QualityNetwork
from gas_monai.networks.backbones import DINOV2_S, load_backbone
from gas_monai.networks.encoders import TileEncoder
from gas_monai.networks.pathology import ENCODERS


def test_unis_architecture_gets_the_published_adapters():
    vit = timm.create_model(ENCODERS["uni"].architecture, **ENCODERS["uni"].timm_arguments, num_classes=0)
    network = QualityNetwork(["focus"], "uni", vit=vit).train()
    assert [index + 1 for index, part in enumerate(network.adapters) if isinstance(part, Adapter)] == [8, 16, 24]
    assert {tuple(value.shape) for value in network.state_dict().values()} == {
        (2048, 1024),
        (1024, 2048),
        (256, 1024),
        (256,),
        (2, 256),
        (2,),
    }
    assert network.projector[2].training and not network.vit.training
    network(torch.rand(1, 3, 224, 224)).sum().backward()
    assert {name.split(".")[0] for name, p in network.named_parameters() if p.grad is not None} == {
        "adapters",
        "projector",
    }


def test_caching_the_frozen_blocks_leaves_the_adapters_gradients_unchanged():
    vit = timm.create_model("vit_tiny_patch16_224", num_classes=0, img_size=64)
    network, image = QualityNetwork(["a", "b"], vit=vit).eval(), torch.rand(2, 3, 64, 64)
    with torch.no_grad():
        tokens = network.frozen_tokens(image)
    ours = torch.autograd.grad(network.logits(tokens).square().sum(), network.trainable_parameters())

    # The published way: timm's own forward pass with adapters hooked in, and gradients for every weight.
    vit.requires_grad_(True)
    for block, adapter in zip(vit.blocks, network.adapters, strict=True):
        mix = (lambda _, __, out, a=adapter: 0.8 * out + 0.2 * a.mlp(out)) if isinstance(adapter, Adapter) else None
        if mix:
            block.register_forward_hook(mix)
    network.projector(vit(network.standardise(image))).square().sum().backward()
    assert all(torch.allclose(a, p.grad, atol=1e-5) for a, p in zip(ours, network.trainable_parameters(), strict=True))


def test_an_empty_label_adds_no_gradient():
    logits = torch.randn(2, 2, 2, requires_grad=True)
    CriteriaLoss([[1, 1], [1, 1]])(logits, torch.tensor([[0, -1], [-1, 1]])).backward()
    assert (logits.grad.abs().sum(2) > 0).tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("uni", "gated.*hf download MahmoodLab/UNI"), (encoders.DINOV2_S, "hf download timm/vit_small")],
)
def test_a_backbone_that_cannot_be_had_says_what_to_download(monkeypatch, tmp_path, name, advice):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with torch.device("meta"), pytest.raises(GasError, match=advice):
        load_backbone(name, 224)


def test_weights_load_from_a_local_file_and_must_fit():
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0)
    torch.save(model.state_dict(), "vit.bin")
    assert torch.equal(load_backbone("vit_tiny_patch16_224@vit.bin", 224).cls_token, model.cls_token)
    with pytest.raises(GasError, match="does not hold weights"):
        load_backbone("resnet18@vit.bin")


def test_clams_encoder_is_resnet_50_cut_after_stage_three():
    assert TileEncoder("clam-resnet50.a1_in1k")(torch.zeros(1, 3, 64, 64)).shape == (1, 1024)


def test_tile_features_are_timms_own_class_token():
    encoder, image = TileEncoder(), torch.rand(2, 3, 224, 224) * 2 - 1
    assert torch.allclose(encoder(image), load_backbone(DINOV2_S, 224)(encoder.standardise(image)), atol=1e-4)
