"""What the three bundles do for the viewer: converted fields, whole slides, and overlays."""

import json
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from cachetools import LRUCache, cached

from gas_monai.assessment.scorer import QualityScorer
from gas_monai.assessment.slide_scores import score_slide
from gas_monai.generation.conversion import Converter
from gas_monai.generation.job import ConvertJob, companions
from gas_monai.geometry import WORKING_MPP, Region, TileGrid
from gas_monai.jobs.tile_job import VERDICT_COLOURS
from gas_monai.progress import progress_bar
from gas_monai.slides.maps import Annotation, feature_collection, heated
from gas_monai.stats.change import FLAG_THRESHOLD, structure_change
from gas_monai.support.classify_job import SlideClassifier, describe_prediction
from gas_monai.tables.inputs import entry_for
from gas_monai.viewer.jobs import Job, Jobs, Lane, Loader
from gas_monai.viewer.library import Library, SlideFile
from gas_monai.viewer.refusals import Conflict, NotFound, Refusal, TooLarge

MAX_REGION_PX = 2048
MAX_CONVERTED_BYTES = 20 * 10**9
_MAX_CLICK_THREADS = 4

Made = TypeVar("Made")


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


def _for_recent_slides(make: Callable[[SlideFile], Made]) -> Callable[[SlideFile], Made]:
    """The tiles of a view ask all at once, and wait for the first."""
    return cached(LRUCache(6), condition=threading.Condition())(make)


class Analysis:
    """`scorer()` loads the quality model on first use, since it may need a download that conversion does not."""

    def __init__(
        self,
        library: Library,
        folder: Path,
        converter: Converter,
        load_scorer: Callable[[], QualityScorer],
        classifier: SlideClassifier | None,
    ) -> None:
        converter.require_working_scale("The viewer")
        self._library, self._folder, self._converter = library, folder, converter
        self.scorer, self.classifier = Loader(load_scorer), classifier
        self.weights = converter.name
        self.tiling = _for_recent_slides(lambda file: converter.tiler(library.open(file)))
        self._conversion = _for_recent_slides(lambda file: converter.open(self.tiling(file)))
        self._foreground, self.jobs = _click_threads(), Jobs(library.public)
        self._tasks = {
            "convert": self._convert,
            "tissue": self._tissue,
            "quality": self._quality,
            "attention": self._attention,
        }

    def prepare(self, file: SlideFile) -> None:
        """Fits the generator to the slide ahead of the first click. Refuses a slide that cannot be converted."""
        self._refuse_generated(file)
        with self.jobs.precedence():
            self._conversion(file)

    def field(self, file: SlideFile, region: Region) -> tuple[np.ndarray, float]:
        """Generated pixels of a region at 0.5 µm/px, and its change score as a share of the threshold for a flag."""
        if max(region.width, region.height) > MAX_REGION_PX:
            raise TooLarge(f"A region may be at most {MAX_REGION_PX} px a side. Convert the whole slide instead.")
        if region.clipped(self._library.open(file).bounds()) != region:
            raise Refusal("The region reaches outside the slide.")
        self._refuse_generated(file)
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

    @staticmethod
    def _refuse_generated(file: SlideFile) -> None:
        if file.is_generated:
            raise Conflict("This slide is a generated one already.")

    def converted_path(self, file: SlideFile) -> Path:
        name = f"{self._library.result_key(file)}-{self.weights[:16]}{self._converter.edits}"
        return self._folder / "converted" / name / "synthetic.tiff"

    def _key(self, file: SlideFile, task: str) -> tuple[str, str]:
        return self._library.result_key(file), task

    def job(self, file: SlideFile, task: str) -> Job | None:
        job = self.jobs.get(self._key(file, task))
        if task != "convert" or (job and job.state != "done"):
            return job
        # A finished conversion outlives the server, until newer ones push it out.
        output = self.converted_path(file)
        return Job(state="done") if output.is_file() and companions(output)[0].is_file() else None

    def result(self, file: SlideFile, task: str, job: Job) -> Any:
        if (task, job.state) != ("convert", "done"):
            return job.result
        return {"tiles": json.loads(companions(self.converted_path(file))[2].read_bytes()), "flag_at": FLAG_THRESHOLD}

    def start(self, file: SlideFile, task: str, lane: Lane = Lane.ASKED) -> None:
        if task not in self._tasks or (task == "attention" and not self.classifier):
            raise NotFound("There is no such task. A prediction needs `gas serve --classifier`.")
        if task in ("convert", "attention"):
            self._refuse_generated(file)
        if (job := self.job(file, task)) and job.state == "done":
            return
        needs = self.scorer.start() if task == "quality" else None
        self.jobs.start(self._key(file, task), Job(lambda: self._tasks[task](file), lane, needs))

    def cancel(self, file: SlideFile, task: str) -> None:
        self.jobs.cancel(self._key(file, task))

    def _convert(self, file: SlideFile) -> None:
        output, stored = self.converted_path(file), 0
        with suppress(FileNotFoundError):  # another lane's conversion is finishing
            others = (folder for folder in output.parents[1].glob("*") if folder != output.parent)
            for folder in sorted(others, key=lambda folder: -folder.stat().st_mtime):
                stored += sum(path.stat().st_size for path in folder.iterdir())
                if stored > MAX_CONVERTED_BYTES:
                    shutil.rmtree(folder)
        ConvertJob(self._converter, output)(entry_for(file.path, file.mpp))

    def _overlay(self, grid: TileGrid, annotations: Iterable[Annotation], **more: Any) -> dict[str, Any]:
        return {"tiles": feature_collection(grid, annotations), **more}

    def _tissue(self, file: SlideFile) -> dict[str, Any]:
        tiling, annotations = self.tiling(file), []
        with progress_bar(file.name, len(tiling.regions)) as advance:
            for tile in tiling:
                annotations.append(Annotation(tile.region, tile.verdict, VERDICT_COLOURS[tile.verdict]))
                advance(1)
        return self._overlay(tiling.grid, annotations, tissue_mm2=tiling.tissue.area_mm2)

    def _quality(self, file: SlideFile) -> dict[str, Any]:
        tiling = self.scorer().tiler(self.tiling(file))
        scores = score_slide(self.scorer(), tiling, tiling.regions)
        return self._overlay(tiling.grid, scores.annotations(), criteria=scores.scorer.criteria, **scores.summary())

    def _attention(self, file: SlideFile) -> dict[str, Any]:
        assert self.classifier
        attended, bag = self.classifier(self.tiling(file), converted=True)
        return self._overlay(
            attended.grid,
            attended.annotations(),
            prediction=describe_prediction(attended.prediction, self.classifier.classifier, bag),
        )

    def close(self) -> None:
        self.jobs.close()
        self._foreground.shutdown(cancel_futures=True)
