"""Pathology encoders by name, each as its makers document it. A wrong argument here is a silent wrong feature."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Channels = tuple[float, float, float]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
_LAYER_SCALE = {"init_values": 1e-5}
_UNI2 = {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2, "no_embed_class": True}
_VIRCHOW = {**_LAYER_SCALE, "mlp_ratio": 5.3375}
INPUT_PX = 224  # of them all


@dataclass(frozen=True)
class PathologyEncoder:
    repository: str  # on the Hugging Face hub
    architecture: str  # timm's
    arguments: Mapping[str, Any] = field(default_factory=dict)
    mean_and_std: tuple[Channels, Channels] = IMAGENET
    aliases: tuple[str, ...] = ()  # TRIDENT's, where they differ by more than punctuation
    is_gated: bool = True
    has_swiglu: bool = False  # in place of its architecture's MLP
    pools_patches: bool = False  # the mean of the patch tokens follows the class token
    cropped_from_px: int = INPUT_PX  # a tile is resized to this, and its middle taken

    @property
    def timm_arguments(self) -> dict[str, Any]:
        from timm.layers import SwiGLUPacked
        from torch.nn import SiLU

        swiglu = {"mlp_layer": SwiGLUPacked, "act_layer": SiLU} if self.has_swiglu else {}
        return {"img_size": INPUT_PX, "dynamic_img_size": True, **self.arguments, **swiglu}


def _kaiko(architecture: str) -> PathologyEncoder:
    """kaiko.ai publishes on GitHub. These are the hub's copies, which TRIDENT uses too."""
    repository = f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms"
    return PathologyEncoder(repository, architecture, mean_and_std=_HALVES, is_gated=False)


def _optimus(number: int) -> PathologyEncoder:
    aliases = () if number else ("h-optimus",)
    return PathologyEncoder(
        f"bioptimus/H-optimus-{number}", "vit_giant_patch14_reg4_dinov2", _LAYER_SCALE, _BIOPTIMUS, aliases
    )


ENCODERS = {
    "uni": PathologyEncoder("MahmoodLab/UNI", "vit_large_patch16_224", _LAYER_SCALE, aliases=("uni_v1",)),
    "uni2-h": PathologyEncoder(
        "MahmoodLab/UNI2-h",
        "vit_giant_patch14_224",
        {**_LAYER_SCALE, **_UNI2, "reg_tokens": 8},
        aliases=("uni_v2", "uni2"),
        has_swiglu=True,
    ),
    "virchow": PathologyEncoder(
        "paige-ai/Virchow", "vit_huge_patch14_224", _VIRCHOW, has_swiglu=True, pools_patches=True
    ),
    "virchow2": PathologyEncoder(
        "paige-ai/Virchow2", "vit_huge_patch14_224", {**_VIRCHOW, "reg_tokens": 4}, has_swiglu=True, pools_patches=True
    ),
    "virchow2-cls": PathologyEncoder(
        "paige-ai/Virchow2", "vit_huge_patch14_224", {**_VIRCHOW, "reg_tokens": 4}, has_swiglu=True
    ),
    "h-optimus-0": _optimus(0),
    "h-optimus-1": _optimus(1),
    "gigapath": PathologyEncoder(
        "prov-gigapath/prov-gigapath",
        "vit_giant_patch14_dinov2",
        {**_LAYER_SCALE, "patch_size": 16},
        aliases=("prov-gigapath",),
        cropped_from_px=256,
    ),
    "phikon": PathologyEncoder("owkin/phikon", "vit_base_patch16_224", is_gated=False),
    "phikon-v2": PathologyEncoder("owkin/phikon-v2", "vit_large_patch16_224", _LAYER_SCALE, is_gated=False),
    "kaiko-vits16": _kaiko("vit_small_patch16_224"),
    "kaiko-vits8": _kaiko("vit_small_patch8_224"),
    "kaiko-vitb16": _kaiko("vit_base_patch16_224"),
    "kaiko-vitb8": _kaiko("vit_base_patch8_224"),
    "kaiko-vitl14": _kaiko("vit_large_patch14_reg4_dinov2"),
}


def _folded(name: str) -> str:
    return re.sub(r"^hf[-_]hub:|[-_ ]", "", name.casefold())


_NAMES = {
    _folded(spelling): name
    for name, encoder in reversed(ENCODERS.items())
    for spelling in (name, encoder.repository, *encoder.aliases)
} | {_folded("resnet50_trunc"): "clam-resnet50"}


def usual_name(name: str) -> str:
    """The table's name for an alias or a hub address, in any letter case. Other names stay as they are."""
    return _NAMES.get(_folded(name), name)
