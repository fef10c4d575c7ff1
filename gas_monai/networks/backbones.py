"""Pretrained models by name, built with timm. One that cannot be had exactly is an error, never a near miss."""

import os
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError
from gas_monai.files import fingerprint, read_record
from gas_monai.networks.checkpoints import fill, weights_digest
from gas_monai.networks.pathology import ENCODERS, usual_name

DINOV2_S = "vit_small_patch14_dinov2.lvd142m"
PUBLISHED_DIGESTS = {DINOV2_S: "87d123a677e989c9"}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_HUB_PREFIXES = ("hf-hub:", "hf_hub:")


@dataclass(frozen=True)
class _Recipe:
    architecture: str
    repository: str
    arguments: dict[str, Any] = field(default_factory=dict)
    normalisation: dict[str, Any] = field(default_factory=dict)  # `mean` and `std`, where they are not timm's for it


def load_backbone(name: str, input_px: int | None = None, **options: Any) -> Any:
    """A frozen timm model without its classifier.

    `name` is one of `pathology.ENCODERS`, a timm name or `hf-hub:OWNER/NAME`. `NAME@FILE` takes local weights.
    """
    import timm

    model_name, file = split_name(name)
    if file and not Path(file).is_file():
        raise GasError(f"{file}: no such file. It should hold the weights of {model_name}.")
    recipe = _recipe(model_name, file)
    arguments = {"model_name": recipe.architecture, **recipe.arguments, **options}
    if not options.get("features_only"):
        arguments["num_classes"] = 0
    if input_px and timm.get_pretrained_cfg_value(recipe.architecture, "fixed_input_size"):
        arguments["img_size"] = input_px
    if not file and recipe.architecture == model_name:  # timm knows its own files, some of which need converting
        cached = cached_weights(recipe.repository)
        overlay = {"file": cached, "custom_load": False} if cached else None
        try:
            model: Any = timm.create_model(pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
        except Exception as error:  # the hub client, the network and timm each have their own
            raise _unavailable(model_name, recipe.repository, error) from error
        return model.eval().requires_grad_(False)
    file = file or _fetched(model_name, recipe.repository, _WEIGHT_FILES)
    if model_name in ENCODERS:
        arguments["weight_init"] = "skip"  # which takes longer than reading the file
    model = timm.create_model(**arguments)
    try:
        fill(model, file, is_cut_short=bool(options.get("features_only")))
    except Exception as error:  # torch, safetensors and timm each have their own
        alike = [own for own, encoder in ENCODERS.items() if encoder.architecture == model_name.partition(".")[0]]
        hint = f" If they are those of {' or '.join(alike)}, use that name." if alike else ""
        raise GasError(f"{file}: does not hold weights for {model_name} ({in_brief(error)}).{hint}") from error
    model.pretrained_cfg.update(recipe.normalisation)
    return model.eval().requires_grad_(False)


def split_name(name: str) -> tuple[str, str]:
    """The model's usual name, and its local file or else nothing."""
    model_name, _, file = name.partition("@")
    return usual_name(model_name), file


def _recipe(model_name: str, file: str) -> _Recipe:
    import timm

    if encoder := ENCODERS.get(model_name):
        mean, std = encoder.mean_and_std
        return _Recipe(encoder.architecture, encoder.repository, encoder.timm_arguments, {"mean": mean, "std": std})
    if model_name.startswith((*_HUB_PREFIXES, "local-dir:")):
        repository = model_name.partition(":")[2]
        config = _config_beside(file) or read_record(Path(_fetched(model_name, repository, ("config.json",))))
        if not timm.is_model(str(config.get("architecture"))):
            raise GasError(f"{model_name} is not a timm model: its config.json names none of timm's architectures.")
        return replace(_recipe_in(config), repository=repository)
    try:
        settings: Any = timm.get_pretrained_cfg(model_name, allow_unregistered=False)
    except RuntimeError as error:
        raise GasError(
            f"{model_name} is not a timm model with pretrained weights, nor one of {', '.join(ENCODERS)} and "
            "clam-resnet50. See timm.list_pretrained()."
        ) from error
    if file and "." not in model_name:  # a bare architecture, which says nothing of how its weights were trained
        if (config := _config_beside(file)).get("architecture") == model_name:
            return _recipe_in(config)
        _refuse_doubtful_colours(model_name, file, settings)
    return _Recipe(model_name, str(settings.hf_hub_id or model_name))


def _config_beside(file: str) -> dict[str, Any]:
    """timm's description of a model, which a download from the hub leaves beside its weights."""
    config = read_record(Path(file).with_name("config.json")) if file else {}
    return config if "architecture" in config else {}


def _recipe_in(config: dict[str, Any]) -> _Recipe:
    settings = config.get("pretrained_cfg", config)
    normalisation = {key: tuple(settings[key]) for key in ("mean", "std") if key in settings}
    return _Recipe(config["architecture"], "", dict(config.get("model_args") or {}), normalisation)


def _refuse_doubtful_colours(architecture: str, file: str, settings: Any) -> None:
    """Weights that fit an architecture as it stands, but were trained on other colours, would load without a word."""
    rivals = [
        name
        for name, encoder in ENCODERS.items()
        if encoder.architecture == architecture
        and encoder.mean_and_std != (tuple(settings.mean), tuple(settings.std))
        and (not encoder.arguments or "dinov2" in architecture)  # any other would not fit, and is refused for that
        and not encoder.repository.startswith("owkin/")
    ]
    if rivals:
        raise GasError(
            f"{file}: could hold {' or '.join(rivals)}, whose colours are normalised unlike timm's {architecture}. "
            f"Say which it is: {rivals[0]}@{file}, or {architecture}.{settings.tag}@{file} for timm's."
        )


def _fetched(model_name: str, repository: str, names: tuple[str, ...]) -> str:
    """The first of the files that the repository has."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if model_name.startswith("local-dir:"):
        return str(
            next((file for name in names if (file := Path(repository, name)).is_file()), Path(repository, names[0]))
        )
    if cached := cached_weights(repository, names):
        return cached
    for name in names:
        try:
            return str(hf_hub_download(repository, name))
        except Exception as error:  # the hub client and the network each have their own
            if name == names[-1] or not isinstance(error, EntryNotFoundError):
                raise _unavailable(model_name, repository, error) from error
    raise ValueError("no file was named")


def cached_weights(repository: str, names: tuple[str, ...] = _WEIGHT_FILES) -> str | None:
    """Asking the hub about a cached file would cost a request, and a long wait where there is no network."""
    from huggingface_hub import try_to_load_from_cache

    if repository.count("/") != 1:
        return None
    return next((path for name in names if isinstance(path := try_to_load_from_cache(repository, name), str)), None)


def _unavailable(model_name: str, repository: str, error: Exception) -> GasError:
    is_gated = model_name in ENCODERS and ENCODERS[model_name].is_gated
    access = (
        "It is gated: request access on huggingface.co, run `hf auth login`, then" if is_gated else "With a network,"
    )
    return GasError(
        f"The model {model_name} is not cached and could not be downloaded ({in_brief(error)}). {access} run "
        f"`hf download {repository}`. Elsewhere, copy its weights and name them as {model_name}@FILE: with "
        "--backbone for quality scores, and with --encoder for features."
    )


def in_brief(error: Exception) -> str:
    """Its first sentences, and never part of a word."""
    text = textwrap.shorten(str(error) or type(error).__name__, 300, placeholder=" …", break_on_hyphens=False)
    return (text.rpartition(". ")[0] or text if text.endswith("…") else text).rstrip(".")


def load_trained_backbone(name: str, input_px: int) -> Any:
    """The backbone that a model's card names, from the copy in `GAS_BACKBONE` if that is set."""
    if not (copy := os.environ.get("GAS_BACKBONE")):
        return load_backbone(name, input_px)
    model_name, (named, file) = split_name(name)[0], split_name(copy)
    if named != model_name or not file:
        raise GasError(f"--backbone is {copy}, but the quality model needs {model_name}@FILE.")
    model = load_backbone(copy, input_px)
    if "@" not in name and name in PUBLISHED_DIGESTS and PUBLISHED_DIGESTS[name] != weights_digest(model):
        raise GasError(f"{file}: holds other weights than the published {name}, on which the quality model rests.")
    return model


def encoder_identity(name: str) -> str:
    """What a bag records of its encoder. Weights from a file are known by their hash, wherever the file lies."""
    model_name, file = split_name(name)
    return f"{model_name}#{fingerprint(Path(file), with_time=False)[:12]}" if file else model_name
