"""Quality scores and their Grad-CAM explanations."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from gas_monai.assessment.labels import OVERALL
from gas_monai.assessment.scores import Scores
from gas_monai.errors import GasError
from gas_monai.geometry import WORKING_MPP, Region
from gas_monai.networks.adapter import QualityNetwork
from gas_monai.runtime.devices import network_map
from gas_monai.runtime.encoding import BatchRunner, Steps, Transform, batches
from gas_monai.slides.images import as_pixels
from gas_monai.slides.maps import heat_colours
from gas_monai.slides.reader import open_slide
from gas_monai.slides.tiling import Tiler, Tiling

POOR_BELOW = 0.5
_EXPLAINING = threading.Lock()  # a hook on the shared network would see another thread's pass


class QualityScorer:
    """Scores run from 0 to 1, higher is better. `quality` is the worst criterion, unless one has that name."""

    def __init__(
        self,
        network: QualityNetwork,
        tiler: Tiler,
        preprocessing: Transform,
        inferer: Callable[..., torch.Tensor],
        postprocessing: Transform,
        device: torch.device | str = "auto",
        precision: str = "auto",
        weights_sha256: str = "",
        labels: str = "given",
        edits: str = "",
    ) -> None:
        self.tiler, self.weights_sha256, self.labels, self.edits = tiler, weights_sha256, labels, edits
        self.criteria = network.criteria
        self.columns = self.criteria if OVERALL in self.criteria else [*self.criteria, OVERALL]
        self.runner = BatchRunner(network, device, precision, Steps(preprocessing, inferer, postprocessing))

    def score_tiles(self, tiles: Iterable[np.ndarray]) -> np.ndarray:
        """A row of `columns` for each tile of RGB bytes on the tiler's grid."""
        scores = self.runner(tiles)
        if scores.shape[1:] != (len(self.criteria),):
            raise GasError(f"The steps of Assessment's inference.json must give {len(self.criteria)} scores a tile.")
        return scores if OVERALL in self.criteria else np.column_stack([scores, scores.min(1)])

    def score(self, images: Iterable[Any], mpp: float | None = None) -> Scores:
        """A row for each array or PIL image, by default at 0.5 µm/px. A large one gets its tiles' mean, by area."""
        if isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim == 3):
            images = [images]
        owners, areas = list[int](), list[int]()

        def tiles() -> Iterator[np.ndarray]:
            for number, image in enumerate(images):
                pixels = as_pixels(image)
                if (scale := WORKING_MPP if mpp is None else mpp) != self.tiler.mpp:
                    slide = open_slide(pixels, scale)
                    pixels = slide.read(slide.grid(self.tiler.mpp).bounds, self.tiler.mpp)
                bounds = Region(0, 0, pixels.shape[1], pixels.shape[0])
                for piece in bounds.split(self.tiler.tile_px):
                    owners.append(number)
                    areas.append(piece.area)
                    yield pixels[piece.within(bounds)]

        rows = self.score_tiles(tiles())
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        means = np.add.reduceat(rows * np.array(areas)[:, None], starts) / np.add.reduceat(areas, starts)[:, None]
        return Scores.of(means.astype(np.float32), self.columns)

    def score_images(self, images: Iterable[np.ndarray]) -> np.ndarray:
        return np.asarray(self.score(images), float)

    def score_regions(self, tiling: Tiling, regions: Sequence[Region]) -> Iterator[np.ndarray]:
        """The rows for a slide's tiles, a batch at a time."""

        def score_batch(batch: list[Region]) -> np.ndarray:
            return self.score_tiles(tiling.slide.read(region, tiling.grid.mpp) for region in batch)

        return network_map(score_batch, batches(regions, self.runner.batch_size))

    @cached_property
    def _differentiable(self) -> QualityNetwork:
        return copy.deepcopy(self.runner.network).float().requires_grad_(False)

    def grad_cam(self, pixels: np.ndarray, criterion: str | None = None) -> tuple[np.ndarray, str]:
        """Where the evidence for "poor" lies, from 0 to 1, and for which criterion: by default its worst."""
        with _EXPLAINING, torch.enable_grad():
            network, seen = self._differentiable, list[torch.Tensor]()
            # What enters the last block's first norm: unlike its output, that also feeds the pooled patches.
            hook = network.vit.blocks[-1].norm1.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
            try:
                image = self.runner.steps.inputs([as_pixels(pixels)]).to(self.runner.device).requires_grad_()
                logits = network.logits(network.frozen_tokens(image))[0]
            finally:
                hook.remove()
            poorness = logits[:, 0] - logits[:, 1]
            index = self.criteria.index(criterion) if criterion else int(poorness.argmax())
            (gradient,) = torch.autograd.grad(poorness[index], seen[0])
        tokens, gradient = (values.detach()[0, network.prefix_tokens :] for values in (seen[0], gradient))
        # Centred, since a transformer's tokens share a large offset that would shift the whole map above or below 0.
        heat = ((tokens - tokens.mean(0)) @ gradient.mean(0)).relu().cpu().numpy()
        side, tile_px = round(len(heat) ** 0.5), self.tiler.tile_px
        heat = cv2.resize(heat.reshape(side, side), (tile_px, tile_px))[: pixels.shape[0], : pixels.shape[1]]
        return heat / max(float(heat.max()), 1e-12), self.criteria[index]


def overlay(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(pixels, 0.5, np.ascontiguousarray(heat_colours(heat)), 0.5, 0)
