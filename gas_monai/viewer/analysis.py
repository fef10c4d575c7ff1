"""What the three bundles do for the viewer: converted fields, whole slides, and overlays."""

import json
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gas_monai.assessment.job import score_slide
from gas_monai.assessment.scorer import QualityScorer, overlay
from gas_monai.generation.conversion import Converter
from gas_monai.generation.job import ConvertJob, companions
from gas_monai.geometry import WORKING_MPP, Region, TileGrid
from gas_monai.jobs.tile_job import VERDICT_COLOURS
from gas_monai.progress import progress_bar
from gas_monai.slides.maps import Annotation, feature_collection
from gas_monai.slides.marks import is_synthetic
from gas_monai.stats.change import FLAG_THRESHOLD, structure_change
from gas_monai.support.classify_job import SlideClassifier, describe_prediction
from gas_monai.tables.inputs import entry_for
from gas_monai.viewer.jobs import Job, Jobs
from gas_monai.viewer.library import Library, SlideFile
from gas_monai.viewer.refusals import Conflict, NotFound, Refusal, TooLarge

MAX_REGION_PX = 2048
MAX_CONVERTED_BYTES = 20 * 10**9


class Analysis:
    """The quality model loads on first use, since its backbone may need a download that conversion does not."""

    def __init__(
        self,
        library: Library,
        folder: Path,
        converter: Converter,
        load_scorer: Callable[[], QualityScorer],
        classifier: SlideClassifier | None,
    ) -> None:
        converter.require_working_scale("The viewer")
        self._library, self._folder, self._converter = library, folder / "converted", converter
        self._scorer, self.classifier = cache(load_scorer), classifier
        self.weights = converter.name
        self.jobs = Jobs(library.public)
        self._tiling = lru_cache(maxsize=6)(lambda file: converter.tiler(library.open(file)))
        self._conversion = lru_cache(maxsize=6)(lambda file: converter.open(self._tiling(file)))
        # Clicks take turns on one thread, which fixes its share of the cores before a background job lowers it.
        self._foreground = ThreadPoolExecutor(1)
        self._foreground.submit(torch.get_num_threads).result()
        self._tasks = {
            "convert": self._convert,
            "tissue": self._tissue,
            "quality": self._quality,
            "attention": self._attention,
        }

    def _at_once(self, work: Callable[[], Any]) -> Any:
        with self.jobs.precedence():
            return self._foreground.submit(work).result()

    def prepare(self, file: SlideFile) -> None:
        """Fits the generator to the slide ahead of the first click. Refuses a slide that cannot be converted."""
        self._at_once(lambda: self._tiling(file) if is_synthetic(file.path) else self._conversion(file))

    def field(self, file: SlideFile, region: Region) -> tuple[np.ndarray, float]:
        """Generated pixels of a region at 0.5 µm/px, and its change score as a share of the threshold for a flag."""
        if max(region.width, region.height) > MAX_REGION_PX:
            raise TooLarge(f"A region may be at most {MAX_REGION_PX} px a side. Convert the whole slide instead.")
        if region.clipped(self._library.open(file).bounds()) != region:
            raise Refusal("The region reaches outside the slide.")
        self._refuse_generated(file)

        def convert() -> tuple[np.ndarray, float]:
            conversion = self._conversion(file)
            frozen, generated = conversion.pair(region)
            parts = [part.within(region) for part in region.split(conversion.tiling.grid.tile_px)]
            return generated, max(
                structure_change(frozen[part], generated[part]).score for part in parts
            ) / FLAG_THRESHOLD

        return self._at_once(convert)

    def explain(self, file: SlideFile, x: int, y: int, criterion: str | None) -> np.ndarray:
        """The tile that holds a point given at 0.5 µm/px, beside its Grad-CAM overlay."""

        def draw() -> np.ndarray:
            scorer = self._scorer()
            tiling, scale = scorer.tiler(self._tiling(file)), WORKING_MPP / scorer.tiler.mpp
            region = (
                Region(int(x * scale), int(y * scale), 1, 1).aligned(tiling.grid.tile_px).clipped(tiling.grid.bounds)
            )
            if not region.area or criterion not in (None, *scorer.criteria):
                raise NotFound("There is no such tile or criterion.")
            pixels = tiling.read(region).pixels
            return np.hstack([pixels, overlay(pixels, scorer.grad_cam(pixels, criterion)[0])])

        return self._at_once(draw)

    @staticmethod
    def _refuse_generated(file: SlideFile) -> None:
        if is_synthetic(file.path):
            raise Conflict("This slide is a generated one already.")

    def converted_path(self, file: SlideFile) -> Path:
        scale = self._library.open(file).mpp[0]
        return self._folder / f"{file.version}-{scale:g}-{self.weights[:16]}{self._converter.edits}" / "synthetic.tiff"

    def job(self, file: SlideFile, task: str) -> Job | None:
        job = self.jobs.get((file, task))
        if task != "convert" or (job and job.state != "done"):
            return job
        # A finished conversion outlives the server, until newer ones push it out.
        record, _, change_map = companions(self.converted_path(file))
        return (
            Job("done", result={"tiles": json.loads(change_map.read_bytes()), "flag_at": FLAG_THRESHOLD})
            if record.is_file()
            else None
        )

    def start(self, file: SlideFile, task: str) -> Job:
        if task not in self._tasks or (task == "attention" and not self.classifier):
            raise NotFound("There is no such task. A prediction needs `gas serve --classifier`.")
        if task == "convert":
            self._refuse_generated(file)
        return self.jobs.start((file, task), lambda: self._tasks[task](file), again=task == "convert")

    def _convert(self, file: SlideFile) -> None:
        output = self.converted_path(file)
        others = sorted(
            (folder for folder in self._folder.glob("*") if folder != output.parent), key=lambda f: -f.stat().st_mtime
        )
        stored = 0
        for folder in others:
            stored += sum(path.stat().st_size for path in folder.iterdir())
            if stored > MAX_CONVERTED_BYTES:
                shutil.rmtree(folder)
        ConvertJob(self._converter, output)(entry_for(file.path, self._library.mpp_for(file)))

    def _overlay(self, grid: TileGrid, annotations: Iterable[Annotation], **more: Any) -> dict[str, Any]:
        return {"tiles": feature_collection(grid, annotations), **more}

    def _tissue(self, file: SlideFile) -> dict[str, Any]:
        tiling, annotations = self._tiling(file), []
        with progress_bar(file.name, len(tiling.regions)) as advance:
            for tile in tiling:
                annotations.append(Annotation(tile.region, tile.verdict, VERDICT_COLOURS[tile.verdict]))
                advance(1)
        return self._overlay(tiling.grid, annotations, tissue_mm2=tiling.tissue.area_mm2)

    def _quality(self, file: SlideFile) -> dict[str, Any]:
        tiling = self._scorer().tiler(self._tiling(file))
        scores = score_slide(self._scorer(), tiling, tiling.regions)
        return self._overlay(tiling.grid, scores.annotations(), criteria=scores.scorer.criteria, **scores.summary())

    def _attention(self, file: SlideFile) -> dict[str, Any]:
        assert self.classifier
        self._refuse_generated(file)
        attended, bag = self.classifier(self._tiling(file), converted=True)
        return self._overlay(
            attended.grid,
            attended.annotations(),
            prediction=describe_prediction(attended.prediction, self.classifier.classifier, bag),
        )

    def close(self) -> None:
        self.jobs.close()
        self._foreground.shutdown(cancel_futures=True)
