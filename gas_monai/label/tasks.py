"""The three bundles as MONAI Label tasks. `location` and `size` are in the image's full-resolution pixels."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask

from gas_monai import SYNTHETIC_NOTICE, api
from gas_monai.assessment.slide_scores import POOR_QUALITY, score_slide
from gas_monai.errors import GasError
from gas_monai.files import fingerprint
from gas_monai.geometry import Region, TileGrid, given_scale, own_or_given
from gas_monai.label.routes import ADDRESSED_MPP
from gas_monai.slides.maps import Annotation
from gas_monai.slides.png import png_parts
from gas_monai.slides.reader import Slide
from gas_monai.support.classify_job import HIGH_ATTENTION

MAX_REGION_PX = 8192
Answer = tuple[str | None, dict[str, Any]]


def _region_of(asked: Region, grid: TileGrid) -> Region:
    """In the grid's pixels. For the whole image QuPath sends a size of 0, and the DSA one of −1."""
    if asked.width <= 0 and asked.height <= 0:
        return grid.bounds
    left, top = grid.qupath_origin
    return grid.from_level0(replace(asked, x=asked.x + left, y=asked.y + top)).clipped(grid.bounds)


class _SlideTask(InferTask):
    """Remembers what it made of the last few slides, since a client asks for one region after another."""

    def __init__(self, model: Any, mpp: float | None, kind: str, labels: list[str], description: str) -> None:
        super().__init__(kind, labels, 2, description, {"mpp": mpp or 0.0})
        self.model, self._mpp, tiler = model, mpp, getattr(model, "extractor", model).tiler
        self._prepared = lru_cache(maxsize=4, typed=True)(lambda path, mpp, _: self.prepare(tiler.open(path, mpp)))

    def info(self) -> dict[str, Any]:
        return {**super().info(), "pathology": True}

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> Answer:
        path = Path(request["image"])
        try:
            given, forced = (float(request.get(key) or 0) or None for key in ("mpp", "force_mpp"))
            asked = Region(*map(int, [*(request.get("location") or (0, 0)), *(request.get("size") or (0, 0))]))
        except (TypeError, ValueError) as error:
            raise GasError("`location` and `size` must each be two numbers, and `mpp` one.") from error
        mpp = own_or_given(given_scale(given or ADDRESSED_MPP.get(), forced), self._mpp)
        grid, prepared = self._prepared(path, mpp, fingerprint(path))
        if request.get("output") != "asap":  # QuPath's format. Other clients do not crop to the scanned area.
            grid = replace(grid, qupath_origin=(0, 0))
        region = _region_of(asked, grid)
        if not region.area:
            raise GasError("The region lies outside the slide.")
        return self.answer(prepared, grid, region)

    def prepare(self, slide: Slide) -> tuple[TileGrid, Any]:
        raise NotImplementedError

    def answer(self, prepared: Any, grid: TileGrid, region: Region) -> Answer:
        raise NotImplementedError

    def annotated(self, grid: TileGrid, annotations: Iterable[Annotation], **more: Any) -> Answer:
        chosen = [annotation for annotation in annotations if annotation.classification in self.labels]
        elements = [
            {"label": item.classification, "contours": [grid.to_qupath(item.region.corners)]} for item in chosen
        ]
        return None, {
            "annotation": {"labels": {item.classification: item.colour for item in chosen}, "elements": elements},
            **more,
        }


class GenerationTask(_SlideTask):
    def prepare(self, slide: Slide) -> tuple[TileGrid, Any]:
        conversion = self.model.open(slide)
        return conversion.tiling.grid, conversion

    def answer(self, prepared: Any, grid: TileGrid, region: Region) -> Answer:
        if max(region.width, region.height) > MAX_REGION_PX:
            raise GasError(
                f"A region may be at most {MAX_REGION_PX} px a side at 0.5 µm/px. Use `gas convert` for a slide."
            )
        pixels = prepared.read(region)
        with tempfile.NamedTemporaryFile(prefix="synthetic-", suffix=".png", delete=False) as file:
            file.writelines(png_parts(pixels, prepared.notice, grid.mpp))
        return file.name, {"notice": SYNTHETIC_NOTICE, "mpp": grid.mpp, "weights_sha256": self.model.weights_sha256}


class AssessmentTask(_SlideTask):
    def prepare(self, slide: Slide) -> tuple[TileGrid, Any]:
        tiling = self.model.tiler(slide)
        return tiling.grid, tiling

    def answer(self, prepared: Any, grid: TileGrid, region: Region) -> Answer:
        touched = [tile for tile in prepared.regions if tile.clipped(region).area]
        return self.annotated(grid, score_slide(self.model, prepared, touched).annotations() if touched else [])


class SupportTask(_SlideTask):
    def prepare(self, slide: Slide) -> tuple[TileGrid, Any]:
        attended, _ = self.model(slide, converted=True)
        return attended.grid, attended

    def answer(self, prepared: Any, grid: TileGrid, region: Region) -> Answer:
        prediction = prepared.prediction
        return self.annotated(
            grid,
            (item for item in prepared.annotations() if item.region.clipped(region).area),
            predicted=prediction.predicted,
            in_sample=prediction.in_sample,
            probabilities=dict(zip(prediction.classes, prediction.probabilities.tolist(), strict=True)),
        )


def build_tasks(
    mpp: float | None = None,
    weights: str | None = None,
    quality_weights: str | None = None,
    classifier: str | None = None,
    encoder: str | None = None,
    force_mpp: float | None = None,
    **shared: Any,
) -> dict[str, InferTask]:
    """Support is served only with a classifier, since no diagnostic weights are shipped."""
    mpp = given_scale(mpp, force_mpp)
    converter, scorer = api.load_converter(weights, **shared), api.load_scorer(quality_weights, **shared)
    tasks: dict[str, InferTask] = {
        "generation": GenerationTask(converter, mpp, "others", [], "A synthetic FFPE-like image. Research use only."),
        "assessment": AssessmentTask(
            scorer, mpp, "segmentation", [POOR_QUALITY], "Tiles of poor quality. Research use only."
        ),
    }
    if model := api.load_frozen_classifier(classifier, encoder, weights, quality_weights, **shared):
        tasks["support"] = SupportTask(
            model, mpp, "segmentation", [HIGH_ATTENTION], "Tiles of high attention. Research use only."
        )
    return tasks
