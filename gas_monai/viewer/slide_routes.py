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
from gas_monai.viewer.jobs import Job
from gas_monai.viewer.library import Library, SlideFile, preview, slide_id
from gas_monai.viewer.pictures import PictureCache, pyramid_tile
from gas_monai.viewer.reads import Reads
from gas_monai.viewer.refusals import NotFound

Name = Annotated[str, Query(max_length=100)]
Coordinate = Annotated[int, Query(ge=0, le=10**7)]
Side = Annotated[int, Query(ge=1)]
Halvings = Annotated[int, InPath(ge=0, le=24)]
Index = Annotated[int, InPath(ge=0, le=10**5)]
# A tile's address carries the slide's version, so the browser may keep it. Generated pixels are never kept.
_KEEP = {"cache-control": "private, max-age=3600"}
_SYNTHETIC = {"x-synthetic": "true"}


def slide_routes(library: Library, analysis: Analysis, reads: Reads) -> APIRouter:
    router, cache = APIRouter(prefix="/api/slides"), PictureCache()
    File = Annotated[SlideFile, Depends(library.find)]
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
        return [library.facts(file) for file in library.scan()]

    @router.put("", status_code=201)
    async def upload(request: Request, name: str) -> dict[str, Any]:
        await uploads.receive(library.folder, name, int(request.headers.get("content-length", 0)), request.stream())
        return await run_in_threadpool(lambda: library.facts(library.find(slide_id(name))))

    @router.get("/{identifier}")
    def describe_slide(file: File) -> dict[str, Any]:
        return library.facts(file)

    @router.post("/{identifier}/scale")
    def set_scale(file: File, mpp: Annotated[float, Body(embed=True, ge=0.05, le=50)]) -> dict[str, Any]:
        return library.facts(library.set_scale(file, mpp))

    @router.get("/{identifier}/thumbnail.jpg")
    def thumbnail(file: File) -> Response:
        def draw() -> tuple[bytes]:
            return (encode_jpeg(preview(file.path, 400), synthetic=library.facts(file).get("synthetic", False)),)

        return Response(cache.get((file, "thumbnail"), draw)[0], media_type="image/jpeg", headers=_KEEP)

    @router.get("/{identifier}/tiles/{halvings}/{column}_{row}.jpg")
    @in_turn
    def tile(identifier: str, halvings: Halvings, column: Index, row: Index) -> Response:
        file = library.find(identifier)

        def draw() -> tuple[bytes]:
            return (pyramid_tile(library.open(file), halvings, column, row, library.facts(file)["synthetic"]),)

        return Response(cache.get((file, halvings, column, row), draw)[0], media_type="image/jpeg", headers=_KEEP)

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
        reader: Name = "",
        browser: Name = "",
    ) -> Response:
        def draw() -> tuple[bytes, float]:
            pixels, change = analysis.field(file, Region(x, y, width, height))
            if kind == "png":
                return encode_png(pixels, notice_for(analysis.weights)), change
            return encode_jpeg(pixels, 93, synthetic=True), change

        content, change = cache.get((file, analysis.weights, kind, x, y, width, height), draw)
        reads.note_exposure(file.name, reader, browser, f"{x},{y},{width},{height}", analysis.weights)
        media_type = "image/jpeg" if kind == "jpg" else "image/png"
        return Response(content, media_type=media_type, headers=_SYNTHETIC | {"x-change": f"{change:.3f}"})

    def converted(file: File, reader: Name = "", browser: Name = "") -> Path:
        if not (path := analysis.converted_path(file)).is_file():
            raise NotFound("The whole slide has not been converted.")
        reads.note_exposure(file.name, reader, browser, "whole slide", analysis.weights)
        return path

    Converted = Annotated[Path, Depends(converted)]

    @router.get("/{identifier}/converted/{halvings}/{column}_{row}.jpg")
    @in_turn
    def converted_tile(path: Converted, halvings: Halvings, column: Index, row: Index) -> Response:
        def draw() -> tuple[bytes]:
            return (pyramid_tile(open_converted(path), halvings, column, row, synthetic=True),)

        return Response(cache.get((path, halvings, column, row), draw)[0], media_type="image/jpeg", headers=_SYNTHETIC)

    @router.get("/{identifier}/converted.tiff")
    def download(file: File, path: Converted) -> FileResponse:
        return FileResponse(path, filename=f"{stem(file.path)}-synthetic.tiff", headers=_SYNTHETIC)

    @router.get("/{identifier}/explanation.jpg")
    def explanation(file: File, x: Coordinate, y: Coordinate, criterion: str | None = None) -> Response:
        picture = analysis.explain(file, x, y, criterion)
        return Response(encode_jpeg(picture, synthetic=library.facts(file)["synthetic"]), media_type="image/jpeg")

    @router.get("/{identifier}/jobs/{task}")
    def job_state(file: File, task: str) -> dict[str, Any]:
        return _job_state(analysis.job(file, task))

    @router.post("/{identifier}/jobs/{task}")
    def start_job(file: File, task: str) -> dict[str, Any]:
        analysis.start(file, task)
        return job_state(file, task)

    @router.delete("/{identifier}/jobs/{task}")
    def cancel_job(file: File, task: str) -> dict[str, Any]:
        analysis.jobs.cancel((file, task))
        return job_state(file, task)

    return router


def _job_state(job: Job | None) -> dict[str, Any]:
    return (
        {key: getattr(job, key) for key in ("state", "done", "total", "problem", "result")}
        if job
        else {"state": "none"}
    )
