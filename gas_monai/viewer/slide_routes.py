"""HTTP routes for slides: listing, uploading, viewing, converting and overlays."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body, Depends, Query, Request
from fastapi import Path as InPath
from fastapi.responses import FileResponse, Response
from starlette.concurrency import run_in_threadpool

from gas_monai.geometry import Region
from gas_monai.parallel import core_count
from gas_monai.slides.marks import notice_for
from gas_monai.slides.reader import open_slide
from gas_monai.slides.writer import encode_jpeg, encode_png
from gas_monai.tables.manifest import stem
from gas_monai.viewer import uploads
from gas_monai.viewer.analysis import Analysis
from gas_monai.viewer.contents import preview
from gas_monai.viewer.exposures import PREDICTION, WHOLE_SLIDE, Exposures
from gas_monai.viewer.library import Library, SlideFile, slide_id
from gas_monai.viewer.pictures import PictureCache, pyramid_tile
from gas_monai.viewer.refusals import NotFound
from gas_monai.viewer.tasks import Tasks
from gas_monai.viewer.web import Who
from gas_monai.viewer.worklist import Worklist

Coordinate = Annotated[int, Query(ge=0, le=10**7)]
Side = Annotated[int, Query(ge=1)]
Halvings = Annotated[int, InPath(ge=0, le=24)]
Index = Annotated[int, InPath(ge=0, le=10**5)]
# What the reader asked to see, of which one request is a tile.
Area = Annotated[str, Query(pattern=r"^(|live|\d{1,8}(,\d{1,8}){3})$")]
# A tile's address carries the slide's version, so the browser may keep it. Generated pixels are never kept.
_KEEP = {"cache-control": "private, max-age=3600"}
_SYNTHETIC = {"x-synthetic": "true"}


def slide_routes(
    library: Library, analysis: Analysis, tasks: Tasks, worklist: Worklist, exposures: Exposures
) -> APIRouter:
    router, cache = APIRouter(prefix="/api/slides"), PictureCache()
    File = Annotated[SlideFile, Depends(library.find)]

    def shown(identifier: str, visitor: Who, v: str = "") -> SlideFile:
        """For every route that sends a listed file's own pixels."""
        file = library.find(identifier, v)
        exposures.note_copy(file, visitor)
        return file

    Shown = Annotated[SlideFile, Depends(shown)]
    open_converted = lru_cache(maxsize=4)(open_slide)
    tile_threads = CapacityLimiter(2 * core_count())

    def in_turn(route: Callable[..., Response]) -> Callable[..., Awaitable[Response]]:
        """Browsers ask for dozens of tiles at once. With a thread for each, all would finish late."""

        @wraps(route)
        async def queued(**arguments: Any) -> Response:
            return await to_thread.run_sync(partial(route, **arguments), limiter=tile_threads)

        return queued

    @router.get("")
    def list_slides() -> list[dict[str, Any]]:
        return worklist.rows()

    @router.put("", status_code=201)
    async def upload(request: Request, name: str) -> dict[str, Any]:
        await uploads.receive(library.folder, name, int(request.headers.get("content-length", 0)), request.stream())
        return await run_in_threadpool(lambda: library.facts(library.find(slide_id(name))))

    @router.get("/{identifier}")
    def describe_slide(file: File) -> dict[str, Any]:
        return library.facts(file) | {"is_converted": tasks.converted_path(file).is_file()}

    @router.post("/{identifier}/scale")
    def set_scale(file: File, mpp: Annotated[float, Body(embed=True, ge=0.05, le=50)]) -> dict[str, Any]:
        return library.facts(library.set_scale(file, mpp))

    @router.get("/{identifier}/thumbnail.jpg")
    @in_turn
    def thumbnail(file: Shown) -> Response:
        def draw() -> tuple[bytes]:
            return (encode_jpeg(preview(file.path, 400), synthetic=file.is_generated),)

        return _jpeg(cache.get((file, "thumbnail"), draw)[0], file.is_generated)

    @router.get("/{identifier}/tiles/{halvings}/{column}_{row}.jpg")
    @in_turn
    def tile(identifier: str, visitor: Who, halvings: Halvings, column: Index, row: Index, v: str = "") -> Response:
        file = shown(identifier, visitor, v)

        def draw() -> tuple[bytes]:
            return (pyramid_tile(library.open(file), halvings, column, row, file.is_generated),)

        return _jpeg(cache.get((file, halvings, column, row), draw)[0], file.is_generated)

    @router.post("/{identifier}/prepare", status_code=204)
    def prepare(file: File) -> None:
        analysis.prepare(file)

    @router.get("/{identifier}/generated.{kind}")
    def generated(
        file: File,
        kind: Literal["jpg", "png"],
        x: Coordinate,
        y: Coordinate,
        width: Side,
        height: Side,
        visitor: Who,
        area: Area = "",
    ) -> Response:
        def draw() -> tuple[bytes, float]:
            pixels, change = analysis.field(file, Region(x, y, width, height))
            if kind == "png":
                return encode_png(pixels, notice_for(analysis.weights)), change
            return encode_jpeg(pixels, 93, synthetic=True), change

        content, change = cache.get((file, analysis.weights, kind, x, y, width, height), draw)
        exposures.note(file, visitor, area or f"{x},{y},{width},{height}", analysis.weights)
        media_type = "image/jpeg" if kind == "jpg" else "image/png"
        return Response(content, media_type=media_type, headers=_SYNTHETIC | {"x-change": f"{change:.3f}"})

    def converted(file: File, visitor: Who, area: Area = "") -> Path:
        if not (path := tasks.converted_path(file)).is_file():
            raise NotFound("The whole slide has not been converted.")
        exposures.note(file, visitor, area or WHOLE_SLIDE, analysis.weights)
        return path

    Converted = Annotated[Path, Depends(converted)]

    @router.get("/{identifier}/converted/{halvings}/{column}_{row}.jpg")
    @in_turn
    def converted_tile(path: Converted, halvings: Halvings, column: Index, row: Index) -> Response:
        def draw() -> tuple[bytes]:
            return (pyramid_tile(open_converted(path), halvings, column, row, synthetic=True),)

        return _jpeg(cache.get((path, halvings, column, row), draw)[0], is_generated=True)

    @router.get("/{identifier}/converted.tiff")
    def download(file: File, path: Converted) -> FileResponse:
        return FileResponse(path, filename=f"{stem(file.path)}-synthetic.tiff", headers=_SYNTHETIC)

    @router.get("/{identifier}/explanation.jpg")
    def explanation(file: Shown, x: Coordinate, y: Coordinate, criterion: str | None = None) -> Response:
        picture = analysis.explain(file, x, y, criterion)
        return Response(encode_jpeg(picture, synthetic=file.is_generated), media_type="image/jpeg")

    @router.get("/{identifier}/jobs/{task}")
    def job_state(file: File, task: str, visitor: Who) -> dict[str, Any]:
        outcome = tasks.outcome(file, task)
        if task == "attention" and "result" in outcome:
            exposures.note(file, visitor, PREDICTION, analysis.weights)
        return outcome

    @router.post("/{identifier}/jobs/{task}")
    def start_job(file: File, task: str, visitor: Who) -> dict[str, Any]:
        tasks.start(file, task)
        return job_state(file, task, visitor)

    @router.delete("/{identifier}/jobs/{task}")
    def cancel_job(file: File, task: str) -> dict[str, Any]:
        tasks.cancel(file, task)
        return tasks.progress(file, task)

    return router


def _jpeg(content: bytes, is_generated: bool) -> Response:
    return Response(content, media_type="image/jpeg", headers=_SYNTHETIC if is_generated else _KEEP)
