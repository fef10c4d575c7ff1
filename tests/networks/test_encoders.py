"""Each pathology encoder on its own architecture, with random weights: the real ones are gated or elsewhere."""

import json
from pathlib import Path

import pytest
import timm
import torch
from torch.nn import functional as F

from gas_monai.errors import GasError
from gas_monai.networks import backbones
from gas_monai.networks.backbones import in_brief, load_backbone
from gas_monai.networks.encoders import TileEncoder
from gas_monai.networks.pathology import ENCODERS, usual_name

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
HALVES = (0.5,) * 3, (0.5,) * 3
# From the makers' model cards: millions of parameters, the width of a feature, tokens before the patches, colours.
PUBLISHED = {
    "uni": (303, 1024, 1, IMAGENET),
    "uni2-h": (681, 1536, 9, IMAGENET),
    "virchow": (631, 2560, 1, IMAGENET),
    "virchow2": (631, 2560, 5, IMAGENET),
    "virchow2-cls": (631, 1280, 5, IMAGENET),
    "h-optimus-0": (1135, 1536, 5, OPTIMUS),
    "h-optimus-1": (1135, 1536, 5, OPTIMUS),
    "gigapath": (1135, 1536, 1, IMAGENET),
    "phikon": (86, 768, 1, IMAGENET),
    "phikon-v2": (303, 1024, 1, IMAGENET),
    "kaiko-vits16": (22, 384, 1, HALVES),
    "kaiko-vits8": (22, 384, 1, HALVES),
    "kaiko-vitb16": (86, 768, 1, HALVES),
    "kaiko-vitb8": (86, 768, 1, HALVES),
    "kaiko-vitl14": (303, 1024, 5, HALVES),
}
RGB = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def one_block(monkeypatch):
    """Every transformer is built one block deep, at its full width."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *name, **more: create(*name, **more | {"depth": 1}))


def saved(architecture, file="w.bin", **arguments):
    model = timm.create_model(architecture, num_classes=0, **arguments).eval().requires_grad_(False)
    for name, values in model.named_parameters():
        if name.endswith(("gamma", "token")):
            values.uniform_(0.2, 0.6)
    torch.save(model.state_dict(), file)
    return model


def normalised(image, colours):
    mean, std = (torch.tensor(values)[:, None, None] for values in colours)
    return (image - mean) / std


def as_transformers_stores(state, is_dinov2):
    names = {"cls_token": "embeddings.cls_token", "pos_embed": "embeddings.position_embeddings"}
    names |= {"patch_embed.proj": "embeddings.patch_embeddings.projection", "blocks": "encoder.layer"}
    names |= {"attn.proj": "attention.output.dense", "norm.": "layernorm."}
    if is_dinov2:
        names |= {"ls1.gamma": "layer_scale1.lambda1", "ls2.gamma": "layer_scale2.lambda1"}
    else:
        names |= {"norm1": "layernorm_before", "norm2": "layernorm_after"}
        names |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
    stored = {"embeddings.mask_token" if is_dinov2 else "pooler.dense.bias": torch.zeros(1)}
    for key, values in state.items():
        for ours, theirs in names.items():
            key = key.replace(ours, theirs)
        parts = zip(("query", "key", "value"), values.chunk(3), strict=True) if "qkv" in key else [("", values)]
        stored |= {key.replace("attn.qkv", f"attention.attention.{part}"): own for part, own in parts}
    return stored


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_has_as_many_parameters_as_its_makers_state(name):
    with torch.device("meta"):
        model = timm.create_model(ENCODERS[name].architecture, num_classes=0, **ENCODERS[name].timm_arguments)
    assert sum(values.numel() for values in model.parameters()) / 1e6 == pytest.approx(PUBLISHED[name][0], abs=1)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_gives_the_features_that_its_makers_describe(name, one_block):
    _, width, prefix, colours = PUBLISHED[name]
    model = saved(ENCODERS[name].architecture, **ENCODERS[name].timm_arguments)
    if name.startswith("phikon"):
        torch.save(as_transformers_stores(model.state_dict(), name.endswith("v2")), "w.bin")
    seen = F.interpolate(RGB, 256, mode="bicubic")[..., 16:240, 16:240] if name == "gigapath" else RGB
    tokens = model.forward_features(normalised(seen, colours))
    expected = torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1)], 1)[:, :width]
    features = TileEncoder(f"{name}@w.bin")(RGB * 2 - 1)
    assert model.num_prefix_tokens == prefix and features.shape == (1, width)
    assert torch.allclose(features, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        *(("uni_v1", "uni"), ("uni_v2", "uni2-h"), ("hoptimus0", "h-optimus-0"), ("phikon_v2", "phikon-v2")),
        *(("UNI2-h", "uni2-h"), ("hf-hub:paige-ai/Virchow2", "virchow2"), ("hf_hub:MahmoodLab/uni", "uni")),
        *(("resnet50_trunc", "clam-resnet50"), ("resnet50", "resnet50")),
    ],
)
def test_other_names(alias, name):
    assert usual_name(alias) == name


def test_a_named_encoder_is_built_from_the_hubs_file(one_block, monkeypatch):
    model = saved("vit_small_patch16_224")
    monkeypatch.setattr(backbones, "cached_weights", lambda repository, _: "kaiko_ai" in repository and "w.bin")
    assert torch.equal(load_backbone("kaiko-vits16", 224).cls_token, model.cls_token)


@pytest.mark.parametrize("name", ["hf-hub:lab/own", "vit_tiny_patch16_224"])
def test_a_file_is_used_with_the_arguments_and_colours_of_the_config_beside_it(name, one_block):
    model = saved("vit_tiny_patch16_224", init_values=1e-5)
    config = {"architecture": "vit_tiny_patch16_224", "model_args": {"init_values": 1e-5}}
    Path("config.json").write_text(json.dumps(config | {"pretrained_cfg": {"mean": OPTIMUS[0], "std": OPTIMUS[1]}}))
    assert torch.allclose(TileEncoder(f"{name}@w.bin")(RGB * 2 - 1), model(normalised(RGB, OPTIMUS)), atol=1e-4)


def test_a_hub_models_file_replaces_the_hubs_weights(monkeypatch):
    model = saved("resnet18")
    Path("hub.json").write_text(json.dumps({"architecture": "resnet18"}))
    monkeypatch.setattr(backbones, "cached_weights", lambda _, names: names == ("config.json",) and "hub.json")
    assert torch.equal(load_backbone("hf-hub:timm/resnet18.a1_in1k@w.bin").conv1.weight, model.conv1.weight)


@pytest.mark.parametrize(
    ("architecture", "arguments", "name", "cause"),
    [
        ("vit_large_patch16_224", {"init_values": 1e-5}, "vit_large_patch16_224", r"also has .*ls1\.gamma.*of uni"),
        ("vit_large_patch16_224", {}, "uni", r"lacks .*ls1\.gamma"),
        ("vit_small_patch8_224", {}, "kaiko-vits16", "its patches have the shape"),
        ("vit_giant_patch14_reg4_dinov2", {}, "vit_giant_patch14_reg4_dinov2", "Say which it is: h-optimus-0@w.bin"),
    ],
)
def test_weights_that_would_give_wrong_features_are_refused(architecture, arguments, name, cause, one_block):
    saved(architecture, **arguments)
    with pytest.raises(GasError, match=cause):
        load_backbone(f"{name}@w.bin", 224)


@pytest.mark.parametrize(
    "text", ["Cannot reach https://example.org/a/b.\n\n" + "Please log in first. " * 30, "word " * 99]
)
def test_a_long_error_is_cut_between_words(text):
    brief = in_brief(OSError(text))
    assert 160 < len(brief) <= 300 and brief.endswith(("log in first", "word …"))
