"""The viewer's models, and what they do at once for a reader who is waiting: a converted field, and Grad-CAM."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from cachetools import LRUCache, cached

from gas_monai.assessment.scorer import QualityScorer
from gas_monai.generation.conversion import Converter
from gas_monai.geometry import WORKING_MPP, Region
from gas_monai.slides.maps import heated
from gas_monai.stats.change import FLAG_THRESHOLD, structure_change
from gas_monai.support.classify_job import SlideClassifier
from gas_monai.viewer.jobs import Jobs, Loader
from gas_monai.viewer.library import Library, SlideFile
from gas_monai.viewer.refusals import Conflict, NotFound, Refusal, TooLarge

MAX_REGION_PX = 2048
_MAX_CLICK_THREADS = 4


def _click_threads() -> ThreadPoolExecutor:
    """Whole tiles to a core waste the least. Each thread fixes its share now, before a background job changes it."""
    threads = torch.get_num_threads()
    workers = min(threads, _MAX_CLICK_THREADS)
    pool, all_started = ThreadPoolExecutor(workers), threading.Barrier(workers)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call resets its count, which must not come later
        torch.set_num_threads(threads // workers)
        all_started.wait()

    list(pool.map(take_share, range(workers)))
    torch.set_num_threads(threads)
    return pool


def _for_recent_slides[Made](make: Callable[[SlideFile], Made]) -> Callable[[SlideFile], Made]:
    """The tiles of a view ask all at once, and wait for the first."""
    return cached(LRUCache(6), condition=threading.Condition())(make)


def refuse_generated(file: SlideFile) -> None:
    if file.is_generated:
        raise Conflict("This slide is a generated one already.")


class Analysis:
    """`scorer()` loads the quality model on first use, since it may need a download that conversion does not."""

    def __init__(
        self,
        library: Library,
        converter: Converter,
        load_scorer: Callable[[], QualityScorer],
        classifier: SlideClassifier | None,
    ) -> None:
        converter.require_working_scale("The viewer")
        self._library, self.converter = library, converter
        self.scorer, self.classifier = Loader(load_scorer), classifier
        self.weights = converter.name
        self.tiling = _for_recent_slides(lambda file: converter.tiler(library.open(file)))
        self._conversion = _for_recent_slides(lambda file: converter.open(self.tiling(file)))
        self._foreground, self.jobs = _click_threads(), Jobs(library.public)

    def prepare(self, file: SlideFile) -> None:
        """Fits the generator to the slide ahead of the first click. Refuses a slide that cannot be converted."""
        refuse_generated(file)
        with self.jobs.precedence():
            self._conversion(file)

    def field(self, file: SlideFile, region: Region) -> tuple[np.ndarray, float]:
        """Generated pixels of a region at 0.5 µm/px, and its change score as a share of the threshold for a flag."""
        if max(region.width, region.height) > MAX_REGION_PX:
            raise TooLarge(f"A region may be at most {MAX_REGION_PX} px a side. Convert the whole slide instead.")
        if region.clipped(self._library.open(file).bounds()) != region:
            raise Refusal("The region reaches outside the slide.")
        refuse_generated(file)
        pixels = np.empty((region.height, region.width, 3), np.uint8)

        def convert(tile: Region) -> float:
            frozen, generated = conversion.pair(tile)
            pixels[tile.within(region)] = generated
            return 0 if generated is frozen else structure_change(frozen, generated).score

        with self.jobs.precedence():
            conversion = self._conversion(file)
            change = max(self._foreground.map(convert, region.split(conversion.tiling.grid.tile_px)))
        return pixels, change / FLAG_THRESHOLD

    def explain(self, file: SlideFile, x: int, y: int, criterion: str | None) -> np.ndarray:
        """The tile that holds a point given at 0.5 µm/px, beside its Grad-CAM overlay."""
        scorer = self.scorer()
        with self.jobs.precedence():
            tiling, scale = scorer.tiler(self.tiling(file)), WORKING_MPP / scorer.tiler.mpp
            point = Region(int(x * scale), int(y * scale), 1, 1)
            region = point.aligned(tiling.grid.tile_px).clipped(tiling.grid.bounds)
            if not region.area or criterion not in (None, *scorer.criteria):
                raise NotFound("There is no such tile or criterion.")
            pixels = tiling.read(region).pixels
            return np.hstack([pixels, heated(pixels, scorer.grad_cam(pixels, criterion)[0] ** 0.5)])

    def close(self) -> None:
        self.jobs.close()
        self._foreground.shutdown(cancel_futures=True)
