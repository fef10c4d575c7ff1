"""A file's weights into a timm model: every one of them, into every one of its parameters."""

import hashlib
import re
import sys
from typing import Any

import torch
from torch import Tensor

_UNUSED_PARTS = ("AuxLogits.", "pooler.", "mask_token")  # only training uses them
# transformers' names for the parts of a ViT or DINOv2, and timm's.
_RENAMED = {
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.(cls_token|mask_token)": r"\1",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^layernorm\.": "norm.",
    r"^encoder\.layer\.": "blocks.",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def fill(model: Any, file: str, is_cut_short: bool = False) -> None:
    """timm only logs what a file lacks or has besides, such as LayerScale, and the features are then wrong.

    A model that `is_cut_short` has lost its last stages, whose weights are passed over as the classifier's are.
    """
    import timm

    state = timm.models.load_state_dict(file)
    if any(key.endswith("embeddings.cls_token") for key in state):
        state = _from_transformers(state)
    own = model.state_dict()
    stem = "patch_embed.proj.weight"
    if stem in own and stem in state and own[stem].shape != state[stem].shape:  # timm would resample it
        raise ValueError(f"its patches have the shape {tuple(state[stem].shape)}, not {tuple(own[stem].shape)}")
    if adapt := getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None):
        state = adapt(state, model)
    missing, surplus = model.load_state_dict(state, strict=False)
    classifiers = model.pretrained_cfg.get("classifier") or ()
    ignored = (
        *_UNUSED_PARTS,
        *(f"{name}." for name in ([classifiers] if isinstance(classifiers, str) else classifiers)),
    )
    stages = {key.partition(".")[0] for key in own}
    surplus = [
        key for key in surplus if not key.startswith(ignored) and (not is_cut_short or key.partition(".")[0] in stages)
    ]
    if missing:
        raise ValueError(f"it lacks {missing[0]}")
    if surplus:
        raise ValueError(f"it also has {surplus[0]}, which would be dropped")


def _from_transformers(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in _RENAMED.items():
            key = re.sub(pattern, replacement, key)
        renamed[key] = value
    for key in [key for key in renamed if ".attention.attention.query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    renamed.pop("mask_token", None)  # timm takes a file with one for Meta's own layout
    return renamed


def weights_digest(model: Any) -> str:
    """Of its weights and normalisation, whatever file held them and whatever input size they were fitted to."""
    digest = hashlib.sha256(str([list(model.pretrained_cfg[key]) for key in ("mean", "std")]).encode())
    for name, values in model.named_parameters():
        if "pos_embed" not in name and "relative_position" not in name:
            flat = values.detach().flatten()
            digest.update(flat[:: max(len(flat) // 64, 1)].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
