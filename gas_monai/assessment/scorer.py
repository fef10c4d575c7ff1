"""Quality scores and their Grad-CAM explanations."""

import copy
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image

from gas_monai.assessment.focus import blur_map, focus_score
from gas_monai.assessment.labels import FOCUS, FOLDS, ICE, OVERALL, STAINING
from gas_monai.assessment.scores import Scores
from gas_monai.assessment.verdict import VerdictRules
from gas_monai.errors import GasError
from gas_monai.geometry import WORKING_MPP, Region
from gas_monai.networks.adapter import QualityNetwork
from gas_monai.runtime.encoding import TILES_A_THREAD, BatchRunner, Steps, Transform, batches
from gas_monai.slides.images import as_pixels
from gas_monai.slides.reader import open_slide
from gas_monai.slides.tiling import Tiler, Tiling

POOR_BELOW = 0.5
COARSE = 1.5  # times the grid's µm/px; a network would take such a scan for a blurred one
_SURE = 12.0  # a logit beyond which a score in single precision says no more
_EXPLAINING = threading.Lock()  # a hook on the shared network would see another thread's pass


class Judged(NamedTuple):
    scores: np.ndarray  # (..., columns)
    maps: np.ndarray  # (..., criteria, patches, patches) bytes: the chance that each patch is poor, out of 255


class QualityScorer:
    """Scores run from 0 to 1, higher is better. `quality` is the worst criterion, unless one has that name.

    `focus` is what the weights' card says of that criterion. If `measured`, it is the tile filter's sharpness, at the
    scan's own scale. If `learned`, it is the network's, and NaN on a coarse scan. Weights from 0.1.0 say nothing, and
    keep their scores.
    """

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
        focus: str | None = None,
        rules: VerdictRules | None = None,
    ) -> None:
        self.tiler, self.weights_sha256, self.labels, self.edits = tiler, weights_sha256, labels, edits
        self.criteria = network.criteria
        self.columns = self.criteria if OVERALL in self.criteria else [*self.criteria, OVERALL]
        self.rules = (rules or VerdictRules()).for_criteria(self.criteria)
        self.runner = BatchRunner(network, device, precision, Steps(preprocessing, inferer, postprocessing))
        self._focus = focus if FOCUS in self.criteria else None
        self._has_maps = type(network).forward is QualityNetwork.forward and network.has_maps

    def unassessable(self, source_mpp: float) -> list[str]:
        """The criteria that cannot be judged on a scan of this scale."""
        is_blind = FOCUS in self.criteria and self._focus != "measured" and source_mpp > COARSE * self.tiler.mpp
        return [FOCUS] if is_blind else []

    @torch.inference_mode()
    def judge(self, tiles: Iterable[np.ndarray], source_mpp: float = WORKING_MPP) -> Judged:
        """Tiles of RGB bytes on the tiler's grid, from a scan at `source_mpp`."""
        if not (parts := [self._judge(batch, source_mpp) for batch in batches(tiles, self.runner.batch_size)]):
            raise GasError("No image was given.")
        scores, maps = map(np.concatenate, zip(*parts, strict=True))
        return Judged(
            scores if OVERALL in self.criteria else np.column_stack([scores, np.fmin.reduce(scores, 1)]), maps
        )

    def _judge(self, tiles: list[np.ndarray], source_mpp: float) -> Judged:
        runner, seen = self.runner, list[torch.Tensor]()
        inputs = runner.steps.inputs(tiles).to(runner.dtype)

        def network_with_maps(images: torch.Tensor) -> torch.Tensor:
            logits = runner.run(self._logits_by_place, images)
            if images is inputs:  # and not what an inferer made of them
                seen.append(logits[..., 0] - logits[..., 1])
            return logits[:, 0].softmax(2)[..., 1]

        rows = runner.steps.outputs(inputs, network_with_maps) if self._has_maps else runner.predict(inputs)
        scores = np.stack([np.asarray(row, np.float32) for row in rows])
        if scores.shape[1:] != (len(self.criteria),):
            raise GasError(f"The steps of Assessment's inference.json must give {len(self.criteria)} scores a tile.")
        # A map moves with whatever the config did to its tile's score. Without one, the tile is its own patch.
        poorness = torch.from_numpy(1 - scores).clamp(0, 1).logit().clamp(-_SURE, _SURE)[:, None]
        if seen:
            poorness = poorness + seen[0][:, 1:] - seen[0][:, :1].clamp(-_SURE, _SURE)
        side = math.isqrt(poorness.shape[1])
        maps = (poorness.sigmoid() * 255).round().byte().mT.unflatten(2, (side, side)).numpy()
        for tile, row, tile_maps in zip(tiles, scores, maps, strict=True):
            row[:] = self.with_focus(row, tile, source_mpp)
            if self._focus == "measured":
                index = self.criteria.index(FOCUS)
                tile_maps[index] = blur_map(self.tiler, tile, source_mpp, row[index] < POOR_BELOW, tile_maps[index])
        if seen and FOLDS in self.criteria:  # the stain and the gaps of what lies under a fold cannot be judged
            for index in (self.criteria.index(name) for name in (ICE, STAINING) if name in self.criteria):
                maps[:, index] = np.minimum(maps[:, index], 255 - maps[:, self.criteria.index(FOLDS)])
        maps[:, [self.criteria.index(name) for name in self.unassessable(source_mpp)]] = 0
        return Judged(scores, maps)

    def _logits_by_place(self, images: torch.Tensor) -> torch.Tensor:
        network = self.runner.network
        return network.logits_by_place(network.frozen_tokens(images))

    def with_focus(self, scores: np.ndarray, tile: np.ndarray, source_mpp: float) -> np.ndarray:
        """The network's scores for a tile, with focus as the product judges it."""
        scores = np.array(scores)
        if self._focus == "measured":
            scores[self.criteria.index(FOCUS)] = focus_score(self.tiler, tile, source_mpp)
        elif self._focus and self.unassessable(source_mpp):
            scores[self.criteria.index(FOCUS)] = np.nan
        return scores

    def as_background(self, tile: Judged) -> Judged:
        """A tile with too little tissue for the filter to judge is not blurred, here or anywhere."""
        if self._focus != "measured":
            return tile
        scores, maps, index = tile.scores.copy(), tile.maps.copy(), self.criteria.index(FOCUS)
        scores[index], maps[index] = 1, 0
        if OVERALL not in self.criteria:
            scores[-1] = scores[:-1].min()
        return Judged(scores, maps)

    def is_poor(self, tiles: Iterable[np.ndarray], source_mpp: float) -> list[bool]:
        counts = [name not in self.unassessable(source_mpp) for name in self.criteria]
        scores = self.judge(tiles, source_mpp).scores[:, np.flatnonzero(counts)]
        return [bool((row < POOR_BELOW).any()) for row in scores]

    def score(self, images: Iterable[Any], mpp: float | None = None) -> Scores:
        """A row for each array or PIL image, by default at 0.5 µm/px. A large one gets its tiles' mean, by area."""
        if isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim == 3):
            images = [images]
        owners, areas, scale = list[int](), list[int](), WORKING_MPP if mpp is None else mpp

        def tiles() -> Iterator[np.ndarray]:
            for number, image in enumerate(images):
                pixels = as_pixels(image)
                if scale != self.tiler.mpp:
                    slide = open_slide(pixels, scale)
                    pixels = slide.read(slide.grid(self.tiler.mpp).bounds, self.tiler.mpp)
                bounds = Region(0, 0, pixels.shape[1], pixels.shape[0])
                for piece in bounds.split(self.tiler.tile_px):
                    owners.append(number)
                    areas.append(piece.area)
                    yield pixels[piece.within(bounds)]

        rows = self.judge(tiles(), scale).scores
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        means = np.add.reduceat(rows * np.array(areas)[:, None], starts) / np.add.reduceat(areas, starts)[:, None]
        return Scores.of(means.astype(np.float32), self.columns)

    def score_images(self, images: Iterable[np.ndarray]) -> np.ndarray:
        return np.asarray(self.score(images), float)

    def judge_regions(self, tiling: Tiling, regions: Sequence[Region]) -> Iterator[Judged]:
        """A slide's tiles, a batch at a time."""

        def judge_batch(batch: list[Region]) -> Judged:
            return self.judge((tiling.slide.read(region, tiling.grid.mpp) for region in batch), max(tiling.slide.mpp))

        return self.runner.placement.map(judge_batch, batches(regions, TILES_A_THREAD))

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
                logits = network.logits_by_place(network.frozen_tokens(image))[0]
            finally:
                hook.remove()
            poorness = logits[..., 0] - logits[..., 1]
            index = self.criteria.index(criterion) if criterion else int(poorness[0].argmax())
            # A tile's score rests on a few ranks of its patches, so it would show only those.
            evidence = poorness[1:, index].mean() if network.has_maps else poorness[0, index]
            (gradient,) = torch.autograd.grad(evidence, seen[0])
        tokens, gradient = (values.detach()[0, network.prefix_tokens :] for values in (seen[0], gradient))
        # Centred, since a transformer's tokens share a large offset that would shift the whole map above or below 0.
        heat = ((tokens - tokens.mean(0)) @ gradient.mean(0)).relu().cpu().numpy()
        side, tile_px = round(len(heat) ** 0.5), self.tiler.tile_px
        heat = cv2.resize(heat.reshape(side, side), (tile_px, tile_px))[: pixels.shape[0], : pixels.shape[1]]
        return heat / max(float(heat.max()), 1e-12), self.criteria[index]
