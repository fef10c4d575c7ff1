"""The change of colour that gives every slide one H&E. It is fitted to a slide once, and then acts on each pixel alone.

A stain is two mean colours (2, 3) in grey levels: of tissue other than nuclei, and of nuclei. A curve (4, 3) moves a
pixel by its darkness, through three straight pieces, so that one stain lands on another and glass stays. Whatever
sets a pixel apart from others as dark, such as the red of blood, is kept.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gas_monai.networks.detector import NucleusDetector
from gas_monai.networks.encoders import to_pixels, to_tensor
from gas_monai.networks.layers import from_cells
from gas_monai.slides.colours import TISSUE_BELOW

GOOD_STAIN = ((208.0, 144.0, 190.0), (102.0, 61.0, 130.0))
_BRIGHTNESS = np.array([0.6, 0.4, 0.0], np.float32)  # haematoxylin alone absorbs red, and both stains green
_WHITE = 232.0  # no brighter pixel changes
_LEAST_STEPS = (30.0, 28.0, 45.0)  # from glass to tissue, to nuclei and to black; shorter ones would stretch noise
_PRIOR_PX = 200  # about two nuclei
_CONTRAST_GAIN = 1.08
_DARKENINGS = np.geomspace(1, 2.4, 12)
_SAMPLE_PX = 2048


def mean_stain(pixels: np.ndarray, is_nuclear: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Of RGB bytes (..., 3) with clear glass. `prior` stands in as far as there is no tissue, or no nucleus."""
    is_tissue = ~is_nuclear & (pixels[..., 1] < TISSUE_BELOW)
    tissue = (pixels[is_tissue].sum(0) + _PRIOR_PX * prior[0]) / (is_tissue.sum() + _PRIOR_PX)
    expected = tissue * prior[1] / prior[0]
    return np.stack([tissue, (pixels[is_nuclear].sum(0) + _PRIOR_PX * expected) / (is_nuclear.sum() + _PRIOR_PX)])


def curve_between(source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The brightness at which each piece starts, and then the slope in R, G and B that each one adds."""
    tissue, nuclei = source @ _BRIGHTNESS
    tissue = min(tissue, _WHITE - _LEAST_STEPS[0])
    nuclei = min(nuclei, tissue - _LEAST_STEPS[1])
    starts = np.array([_WHITE, tissue, nuclei])
    moves = np.concatenate([np.zeros((1, 3)), goal - source, np.zeros((1, 3))])
    slopes = (
        np.diff(moves, axis=0) / np.array([_WHITE - tissue, tissue - nuclei, max(nuclei, _LEAST_STEPS[2])])[:, None]
    )
    return np.vstack([starts / 127.5 - 1, np.diff(slopes, axis=0, prepend=0)]).astype(np.float32)


class GlassGate(nn.Module):
    """At half resolution, by the mean colour of 6 × 6 px: 0 on what is bright, or pale and without H&E's purple."""

    cues: Tensor
    offsets: Tensor
    vote: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        # Each cue is a mix of R, G and B that rises from 0 to 1 between two levels: purple, dark and bright.
        mixes = torch.tensor([[0.5, -1, 0.5], [0, 1, 0], [0, 1, 0]])
        low, high = torch.tensor([[7.0, 18], [200, 180], [212, 230]]).T
        cues = (mixes * 127.5 / (high - low)[:, None] / 36)[..., None, None].repeat(1, 1, 6, 6)
        self.register_buffer("cues", cues, persistent=False)
        self.register_buffer("offsets", (mixes.sum(1) * 127.5 - low) / (high - low), persistent=False)
        self.register_buffer("vote", torch.tensor([1.0, 1, -1]).repeat(channels, 1)[..., None, None], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(image, self.cues, self.offsets, stride=2, padding=2).clamp(0, 1), self.vote).clamp(
            0, 1
        )


class Restain(nn.Module):
    """Holds the stain to reach, the detector that measures a slide's own, and the curve between them."""

    goal: Tensor
    curve: Tensor
    darkness: Tensor
    places: Tensor

    def __init__(self, detector: NucleusDetector) -> None:
        super().__init__()
        self.detector = detector.eval().requires_grad_(False)
        self.register_buffer("goal", torch.tensor(GOOD_STAIN))
        self.register_buffer("curve", torch.zeros(4, 3))
        # Four pixels side by side in the channels keep the arithmetic in wide, quick operations.
        darkness = torch.einsum(
            "iy,jx,c,k->ijkcyx", torch.eye(2), torch.eye(2), -torch.tensor(_BRIGHTNESS), torch.ones(3)
        )
        self.register_buffer("darkness", darkness.reshape(12, 3, 2, 2), persistent=False)
        self.register_buffer("places", torch.eye(4), persistent=False)

    def forward(self, image: Tensor, curves: Tensor | None = None) -> Tensor:
        """The change of each 2 × 2 cell, as 12 channels. `curves` has one for each image, in place of the slide's."""
        curves = self.curve[None] if curves is None else curves
        darkness = F.conv2d(image, self.darkness, stride=2).permute(0, 2, 3, 1)
        # Spelled out along a row, since adding so short a vector is ten times as slow in bfloat16.
        starts = curves[:, None, None, 0].repeat(1, 1, darkness.shape[2], 4)
        pieces = darkness.add_(starts).relu_()
        slopes = torch.einsum("pq,nkc->npkqc", self.places, curves[:, 1:]).reshape(-1, 12, 12)
        return (pieces.flatten(1, 2) @ slopes).reshape(pieces.shape).permute(0, 3, 1, 2)

    @torch.jit.unused
    def train(self, mode: bool = True) -> "Restain":
        return super().train(False)  # the detector's statistics are never to move

    @torch.jit.unused
    def applied(self, pixels: np.ndarray, curves: np.ndarray) -> np.ndarray:
        """RGB bytes, of even height and width, after one curve; or after each of several."""
        batch = self.goal.new_tensor(curves).reshape(-1, 4, 3)
        image = to_tensor(pixels).to(batch.device).expand(len(batch), -1, -1, -1)
        return to_pixels(image + from_cells(self(image, batch))).reshape(*curves.shape[:-2], *pixels.shape)

    @torch.jit.unused
    def stains(self, images: Sequence[np.ndarray], nuclei: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The stain of one slide's images, and its goal, whose nuclei are as much darker as keeps their contrast."""
        goal, ring = self.goal.cpu().numpy().astype(float), np.ones((7, 7), np.uint8)
        pixels = np.concatenate([image.reshape(-1, 3) for image in images])
        is_nuclear = np.concatenate(nuclei, axis=None)
        is_around = np.concatenate([cv2.dilate(mask.view(np.uint8), ring) for mask in nuclei], axis=None) > is_nuclear
        source = mean_stain(pixels, is_nuclear, goal)
        if not is_around.any():
            return source, goal

        def darkened(power: float) -> np.ndarray:
            return np.stack([goal[0], 255 * (goal[1] / 255) ** power])

        curves = np.stack([np.zeros((4, 3)), *(curve_between(source, darkened(power)) for power in _DARKENINGS)])
        before, *after = self._lightness(pixels[is_around], curves) - self._lightness(pixels[is_nuclear], curves)
        return source, darkened(np.interp(_CONTRAST_GAIN * before, np.maximum.accumulate(after), _DARKENINGS))

    @torch.jit.unused
    def _lightness(self, colours: np.ndarray, curves: np.ndarray) -> np.ndarray:
        """The mean L* of `colours` after each curve."""
        sample = colours[np.linspace(0, len(colours) - 1, _SAMPLE_PX).astype(int)].reshape(2, -1, 3)
        return np.array(
            [cv2.cvtColor(moved, cv2.COLOR_RGB2Lab)[..., 0].mean() for moved in self.applied(sample, curves)]
        )

    @torch.jit.unused
    def fit(self, crops: Tensor) -> None:
        """Sets the curve for the slide that `crops` come from."""
        pixels = to_pixels(crops)
        nuclei = self.detector.probabilities(pixels)[:, 0] > 0.5
        self.curve.copy_(torch.as_tensor(curve_between(*self.stains(list(pixels), list(nuclei)))))
