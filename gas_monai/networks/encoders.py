"""Tiles and text as feature vectors, by pretrained models from timm and open_clip."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gas_monai.errors import GasError
from gas_monai.networks.backbones import DINOV2_S, in_brief, load_backbone, split_name
from gas_monai.networks.checkpoints import weights_digest
from gas_monai.networks.pathology import ENCODERS, INPUT_PX

QUILTNET = "hf-hub:wisdomik/QuiltNet-B-32"
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(127.5) - 1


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
        model_name, file = split_name(name)
        known = ENCODERS.get(model_name)
        self.is_truncated = model_name in ("clam-resnet50", "clam-resnet50.a1_in1k")
        self.pools_patches = bool(known and known.pools_patches)
        self.uncropped_px = round(input_px * known.cropped_from_px / INPUT_PX) if known else input_px
        if self.is_truncated:
            whole = f"resnet50.{model_name.partition('.')[2] or 'tv_in1k'}{'@' * bool(file)}{file}"
            self.backbone = load_backbone(whole, features_only=True, out_indices=(3,))
        else:
            self.backbone = load_backbone(name, input_px)
        self.standardise = Standardise(self.backbone)
        self.digest = weights_digest(self.backbone)
        if not (self.is_truncated or self.pools_patches):
            self.backbone = _computing_class_token_alone(self.backbone)

    def forward(self, image: Tensor) -> Tensor:
        image = self.standardise(image)
        if margin := (self.uncropped_px - self.input_px) // 2:
            image = F.interpolate(image.float(), self.uncropped_px, mode="bicubic").to(image.dtype)
            image = image[..., margin : margin + self.input_px, margin : margin + self.input_px]
        if self.pools_patches:
            tokens = self.backbone.forward_features(image)
            return torch.cat([tokens[:, 0], tokens[:, self.backbone.num_prefix_tokens :].mean(1)], 1)
        features = self.backbone(image)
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
            f"The text encoder {label} could not be loaded ({in_brief(error)}). Any open_clip model can be named "
            "instead, such as --text_encoder ViT-B-32-quickgelu/openai."
        ) from error
    with torch.no_grad():
        return F.normalize(model.eval().encode_text(tokens)[0].float(), dim=0)
