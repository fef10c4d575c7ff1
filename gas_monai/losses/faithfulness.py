"""Terms that hold a generator to the truth: to a simulated pair's target, or to a real section's nuclei.

Images are RGB in [-1, 1], and `nuclei` is 1 on nuclei, as (crops, 1, height, width).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

_LUMA = (0.3, 0.6, 0.1)
_WINDOW_PX = 24  # a nucleus or two
_CENTRE_WEIGHT = 4.0


def _mean_nearby(values: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(values, side, 1, side // 2, count_include_pad=False)


def _grey(image: Tensor) -> Tensor:
    return (image * image.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)


def _fine_detail(image: Tensor) -> Tensor:
    grey = _grey(image)
    return grey - _mean_nearby(grey, 5)


def pixel_loss(generated: Tensor, target: Tensor) -> Tensor:
    return F.l1_loss(generated, target)


def detail_loss(generated: Tensor, target: Tensor) -> Tensor:
    """The error in what is finer than 2.5 µm, such as membranes and nucleoli."""
    return _fine_detail(generated - target).abs().mean()


def feature_loss(generated: Sequence[Tensor], target: Sequence[Tensor]) -> Tensor:
    """The error in a frozen network's maps, each as a share of its usual strength."""
    errors = [(a - b).abs().mean() / b.abs().mean().clamp_min(1e-3) for a, b in zip(generated, target, strict=True)]
    return torch.stack(errors).float().mean()


def agreement_loss(after: Tensor, before: Tensor) -> Tensor:
    """The divergence of a detector's logits for nuclei and centres after conversion from those before it."""
    after, before = after.float(), before.float()
    cross, own = (F.binary_cross_entropy_with_logits(x, before.sigmoid(), reduction="none") for x in (after, before))
    nuclei, centres = (cross - own).mean((0, 2, 3))
    return nuclei + _CENTRE_WEIGHT * centres


def contrast_loss(generated: Tensor, frozen: Tensor, nuclei: Tensor, gain: float = 1.1) -> Tensor:
    """How far nuclei fall short of `gain` times the contrast that they had against what lies around them."""
    around = F.max_pool2d(nuclei, 7, 1, 3) - nuclei
    masks = torch.cat([around, nuclei], 1)

    def in_windows(values: Tensor) -> Tensor:
        return F.avg_pool2d(values, _WINDOW_PX, _WINDOW_PX // 2)

    shares = in_windows(masks)
    after, before = (-(in_windows(_grey(x) * masks) / shares.clamp_min(1e-3)).diff(dim=1) for x in (generated, frozen))
    counts = shares.amin(1, keepdim=True) > 0.05
    return ((gain * before - after).relu() * counts).sum() / counts.sum().clamp_min(1)


def chromatin_loss(generated: Tensor, frozen: Tensor, nuclei: Tensor, most_gain: float = 3.0) -> Tensor:
    """Detail inside nuclei may be strengthened up to `most_gain` times, but neither wiped out nor invented."""
    inside = 1 - F.max_pool2d(1 - nuclei, 3, 1, 1)
    after, before = _fine_detail(generated), _fine_detail(frozen)
    allowed = after.detach().clamp(before.minimum(most_gain * before), before.maximum(most_gain * before))
    return ((after - allowed).abs() * inside).sum() / inside.sum().clamp_min(1)


def hue_loss(generated: Tensor, frozen: Tensor) -> Tensor:
    """The root mean square of the change in colour beside brightness. A red speck in a nucleus reads as a nucleolus."""
    change = generated - frozen
    return ((change - change.mean(1, keepdim=True)).square().mean() + 1e-8).sqrt()
