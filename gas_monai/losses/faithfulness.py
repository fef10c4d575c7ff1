"""Terms that keep a generator from repainting nuclei, tinting glass or leaving a grid. Images are in [-1, 1]."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gas_monai.stats.change import HAEMATOXYLIN_WEIGHTS

_MIN_CONTRAST = 0.06
_DARKNESS_WEIGHT = 0.3
_LEAST_DENSITY_KEPT = 0.5
_AMPLE_CONTRAST = 0.3  # 38 grey levels


def _haematoxylin(image: Tensor) -> Tensor:
    density = -torch.log(((image + 1) / 2).clamp_min(0.004))
    return (density.movedim(1, -1) @ image.new_tensor(HAEMATOXYLIN_WEIGHTS))[:, None]


def _standardised(stain: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(stain, (2, 3), keepdim=True)
    return (stain - mean) / deviation.clamp_min(_MIN_CONTRAST)


def nucleus_loss(frozen: Tensor, generated: Tensor) -> Tensor:
    """Squared difference of the haematoxylin maps: lightly for single pixels, heavily at the size of a nucleus."""
    difference = _standardised(_haematoxylin(generated)) - _standardised(_haematoxylin(frozen))
    return difference.square().mean() + 4 * F.avg_pool2d(difference, 4, 2).square().mean()


def _nuclear_cues(image: Tensor) -> Tensor:
    """Haematoxylin, by which nuclei are measured, and darkness, by which the eye finds them; both standardised."""
    return _standardised(torch.cat([_haematoxylin(image), -image.mean(1, keepdim=True)], 1))


def _disorder(generated: Tensor, partners: Tensor, preference: Tensor) -> Tensor:
    """A smooth 1 − AUROC over pairs of pixels. `preference` says which of a pair should be more nuclear, if any."""
    cues = _nuclear_cues(generated).flatten(2)
    wrong = torch.sigmoid(-preference.sign() * (cues - cues[..., partners]) / 0.2)
    weights = preference.abs() * cues.new_tensor([1, _DARKNESS_WEIGHT])[:, None]
    return (weights * wrong).sum() / weights.sum().clamp_min(1)


def ranking_loss(frozen: Tensor, generated: Tensor) -> Tensor:
    """Where the input is clearly more nuclear than elsewhere, so must the output be.

    Unlike a squared difference, it leaves the texture within nuclei and within cytoplasm free.
    """
    cues = _nuclear_cues(F.avg_pool2d(frozen, 3, 1, 1, count_include_pad=False)).flatten(2)
    partners = torch.randperm(cues.shape[2], device=cues.device)
    gap, higher = cues - cues[..., partners], cues.maximum(cues[..., partners])[:, :1]
    is_clear = torch.sigmoid((gap.abs() - 0.6) / 0.15) * torch.sigmoid((higher - 0.2) / 0.15)
    return _disorder(generated, partners, gap.sign() * is_clear * (gap * gap[:, :1] > 0))


def mask_loss(nuclei: Tensor, generated: Tensor) -> Tensor:
    """The same for drawn nuclei, in the crops that have a mask; the others' masks are empty and add nothing."""
    drawn = nuclei.flatten(1)[:, None].float()
    partners = torch.randperm(drawn.shape[2], device=drawn.device)
    return _disorder(generated, partners, drawn - drawn[..., partners])


def fading_loss(frozen: Tensor, generated: Tensor) -> Tensor:
    """Nuclei may lighten, but only so far. The standardised terms cannot see a whole field fade."""
    before, after = (F.avg_pool2d(_haematoxylin(image), 4, 2) for image in (frozen, generated))
    is_nuclear = before > (before.mean((2, 3), keepdim=True) + 0.3).clamp_min(0.6)
    shortfall = (_LEAST_DENSITY_KEPT * before.clamp_max(2) - after).relu() * is_nuclear
    return (shortfall.sum((1, 2, 3)) / is_nuclear.sum((1, 2, 3)).clamp_min(16)).mean()


def _dark_spots(image: Tensor) -> Tensor:
    """How much darker than its surroundings each place is, at the size of a nucleus."""
    brightness = F.avg_pool2d(image.mean(1, keepdim=True), 4)
    return F.avg_pool2d(brightness, 7, 1, 3, count_include_pad=False) - brightness


def contrast_loss(frozen: Tensor, generated: Tensor) -> Tensor:
    """Faint nuclei must stand out no less than they did. `fading_loss` sees only the strongly stained ones."""
    spots = _dark_spots(frozen).clamp(0, _AMPLE_CONTRAST)
    before, after = ((spots * values).mean((1, 2, 3)) for values in (spots, _dark_spots(generated)))
    return ((before - after).relu() / (before + 1e-5)).mean()


def glass_loss(frozen: Tensor, generated: Tensor) -> Tensor:
    """Change within pale areas too wide to be a crack: glass and lumens."""
    is_pale = -F.max_pool2d(-F.avg_pool2d(frozen[:, 1:2], 2), 3, 1, 1) > 210 / 127.5 - 1
    return (F.avg_pool2d((generated - frozen).abs(), 2) * is_pale).mean()


def grid_loss(frozen: Tensor, generated: Tensor) -> Tensor:
    """Spread of the mean change over the 16 positions of a 4 × 4 cell."""
    by_position = (generated - frozen).unflatten(3, (-1, 4)).unflatten(2, (-1, 4)).mean((0, 2, 4))
    return by_position.flatten(1).var(1).mean()


# By their names in `loss_weights`.
FAITHFULNESS_TERMS = {
    "nuclei": nucleus_loss,
    "ranking": ranking_loss,
    "fading": fading_loss,
    "contrast": contrast_loss,
    "glass": glass_loss,
    "grid": grid_loss,
}
