"""Pretrained models from timm and open_clip. One that cannot be had is an error, never random weights."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from gas_monai.errors import GasError
from gas_monai.files import fingerprint

QUILTNET = "hf-hub:wisdomik/QuiltNet-B-32"
DINOV2_S = "vit_small_patch14_dinov2.lvd142m"
UNI_ARCHITECTURE: dict[str, Any] = {
    "model_name": "vit_large_patch16_224",
    "init_values": 1e-5,
    "dynamic_img_size": True,
}
_UNI_REPOSITORY = "MahmoodLab/UNI"
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(127.5) - 1


def load_backbone(name: str, input_px: int | None = None, **options: Any) -> Any:
    """A frozen timm model without its classifier.

    `name` is a timm name, `hf-hub:OWNER/NAME`, `uni`, or `NAME@FILE` for weights in a local file.
    """
    import timm

    model_name, _, file = name.partition("@")
    is_uni = _is_uni(model_name)
    arguments = {**(UNI_ARCHITECTURE if is_uni else {"model_name": model_name}), **options}
    if not options.get("features_only"):
        arguments["num_classes"] = 0
    try:
        repository = _UNI_REPOSITORY if is_uni else _repository(model_name)
    except (RuntimeError, AttributeError) as error:
        raise GasError(f"{name} is not a timm model with pretrained weights. See timm.list_pretrained().") from error
    if input_px and timm.is_model(arguments["model_name"]) and _has_fixed_input(arguments["model_name"]):
        arguments["img_size"] = input_px
    if file and not Path(file).is_file():
        raise GasError(f"{file}: no such file. It should hold the weights of {model_name}.")
    if source := file or cached_weights(repository):
        arguments["pretrained_cfg_overlay"] = {"file": source}
    elif is_uni:
        arguments["pretrained_cfg_overlay"] = {"hf_hub_id": repository, "url": ""}
    try:
        model: Any = timm.create_model(pretrained=True, **arguments)
        # timm only logs the weights that a file lacks, and leaves them random.
        if file and (absent := dict(model.named_parameters()).keys() - timm.models.load_state_dict(file).keys()):
            raise KeyError(f"it lacks {min(absent)}")
    except Exception as error:  # the hub client, the network and timm each have their own
        if file:
            raise GasError(f"{file}: does not hold weights for {model_name} ({_first_line(error)}).") from error
        access = (
            "It is gated: request access on huggingface.co, run `hf auth login`, then" if is_uni else "With a network,"
        )
        raise GasError(
            f"The model {model_name} is not cached and could not be downloaded ({_first_line(error)}). {access} run "
            f"`hf download {repository}`; or name a local copy as {model_name}@FILE."
        ) from error
    if is_uni:
        model.pretrained_cfg.update(mean=timm.data.IMAGENET_DEFAULT_MEAN, std=timm.data.IMAGENET_DEFAULT_STD)
    return model.eval().requires_grad_(False)


def _repository(model_name: str) -> str:
    import timm

    if ":" in model_name:
        return model_name.partition(":")[2]
    settings: Any = timm.get_pretrained_cfg(model_name)
    return str(settings.hf_hub_id or model_name)


def _has_fixed_input(model_name: str) -> bool:
    import timm

    return bool(timm.get_pretrained_cfg_value(model_name, "fixed_input_size"))


def cached_weights(repository: str) -> str | None:
    """Asking the hub about a cached file would cost a request, and a long wait where there is no network."""
    from huggingface_hub import try_to_load_from_cache

    if repository.count("/") != 1:
        return None
    found = (try_to_load_from_cache(repository, file) for file in ("model.safetensors", "pytorch_model.bin"))
    return next((path for path in found if isinstance(path, str)), None)


def encoder_identity(name: str) -> str:
    """What a bag records of its encoder. Weights from a file are known by their hash, wherever the file lies."""
    model_name, _, file = name.partition("@")
    model_name = "uni" if _is_uni(model_name) else model_name
    return f"{model_name}#{fingerprint(Path(file), with_time=False)[:12]}" if file else model_name


def _is_uni(model_name: str) -> bool:
    return model_name.casefold().removeprefix("hf-hub:") in ("uni", _UNI_REPOSITORY.casefold())


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:160]


class Standardise(nn.Module):
    """From RGB in [-1, 1] to the range that a timm model was trained on."""

    scale: Tensor
    shift: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        mean, deviation = (torch.tensor(backbone.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
        self.register_buffer("scale", 0.5 / deviation, persistent=False)
        self.register_buffer("shift", (0.5 - mean) / deviation, persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return torch.addcmul(self.shift, image, self.scale)


class _ClassTokenBlock(nn.Module):
    """A transformer's last block, where nothing but the class token is read: the other tokens skip its MLP."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.block
        token = tokens[:, :1] + block.ls1(block.attn(block.norm1(tokens))[:, :1])
        return token + block.ls2(block.mlp(block.norm2(token)))


def _computing_class_token_alone(backbone: Any) -> Any:
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(backbone) is VisionTransformer and backbone.global_pool == "token" and type(backbone.blocks[-1]) is Block:
        backbone.blocks[-1] = _ClassTokenBlock(backbone.blocks[-1])
    return backbone


class TileEncoder(nn.Module):
    """One feature vector for each tile. `clam-resnet50` is CLAM's: ResNet-50 cut after its third stage."""

    def __init__(self, name: str = DINOV2_S, input_px: int = 224) -> None:
        super().__init__()
        self.name, self.input_px = name, input_px
        model_name, at, file = name.partition("@")
        self.is_truncated = model_name in ("clam-resnet50", "clam-resnet50.a1_in1k")
        if self.is_truncated:
            tag = model_name.partition(".")[2] or "tv_in1k"
            self.backbone = load_backbone(f"resnet50.{tag}{at}{file}", features_only=True, out_indices=(3,))
        else:
            self.backbone = _computing_class_token_alone(load_backbone(name, input_px))
        self.standardise = Standardise(self.backbone)

    def forward(self, image: Tensor) -> Tensor:
        features = self.backbone(self.standardise(image))
        return features[0].mean((2, 3)) if self.is_truncated else features


def to_tensor(pixels: np.ndarray | Tensor) -> Tensor:
    """RGB bytes (..., height, width, 3) to (..., 3, height, width) in [-1, 1], which every network here takes."""
    if isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8 and pixels.ndim == 3:  # in one pass, not three
        return torch.from_numpy(cv2.LUT(pixels, _LEVELS)).movedim(-1, -3)
    return torch.as_tensor(pixels).movedim(-1, -3).float().div_(127.5).sub_(1)


def to_pixels(image: Tensor) -> np.ndarray:
    values = image.detach().float().movedim(-3, -1).contiguous().cpu().numpy()
    rows = values.reshape(-1, values.shape[-2] * values.shape[-1])
    return cv2.addWeighted(rows, 127.5, rows, 0, 127.5, dtype=cv2.CV_8U).reshape(values.shape)  # rounds and clips


def embed_text(encoder: str, text: str) -> Tensor:
    """The unit-length embedding of `text` by an open_clip model: `hf-hub:OWNER/NAME` or `ARCHITECTURE/TAG`."""
    import open_clip

    architecture, _, tag = (encoder, "", "") if ":" in encoder else encoder.partition("/")
    try:
        model = open_clip.create_model(architecture, pretrained=tag or None, require_pretrained=True)
        tokens = open_clip.get_tokenizer(architecture)([text])
    except Exception as error:  # the hub client, the network and open_clip each have their own
        label = f"QuiltNet ({encoder})" if encoder == QUILTNET else encoder
        raise GasError(
            f"The text encoder {label} could not be loaded ({_first_line(error)}). Any open_clip model can be named "
            "instead, such as --text_encoder ViT-B-32-quickgelu/openai."
        ) from error
    with torch.no_grad():
        return nn.functional.normalize(model.eval().encode_text(tokens)[0].float(), dim=0)
