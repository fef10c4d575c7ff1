"""HTTP routes for the Grade page."""

import tempfile
import zipfile
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from fastapi import Path as InPath
from fastapi.responses import Response, StreamingResponse
from pydantic import BaseModel

from gas_monai.viewer.grade_queue import GradeQueue
from gas_monai.viewer.grades import Grades
from gas_monai.viewer.refusals import NotFound
from gas_monai.viewer.web import Who, csv_response

TileId = Annotated[int, InPath(ge=0, le=10**12)]


class GradeForm(BaseModel):
    grades: dict[str, Literal["good", "poor"]]
    is_done: bool


def grade_routes(grades: Grades, queue: GradeQueue) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.post("/grades/search")
    def search(visitor: Who) -> dict[str, Any]:
        queue.search()
        return queue.state(visitor)

    @router.get("/grades/next")
    def state(visitor: Who) -> dict[str, Any]:
        return queue.state(visitor)

    @router.get("/grades/summary")
    def summary() -> dict[str, Any]:
        return grades.summary()

    @router.get("/grades/{tile}/tile.png")
    def picture(tile: TileId) -> Response:
        if not grades.picture(tile).is_file():
            raise NotFound("There is no such tile.")
        return Response(grades.picture(tile).read_bytes(), media_type="image/png")

    @router.post("/grades/{tile}")
    def save(tile: TileId, form: GradeForm, visitor: Who) -> dict[str, Any]:
        grades.save(visitor, tile, form.grades, form.is_done)
        return queue.state(visitor)

    @router.get("/grades.csv")
    def manifest() -> Response:
        """With whole paths, so that it works wherever on this machine it is saved."""
        return csv_response(grades.manifest(lambda picture: picture.absolute())[0], "grades.csv")

    @router.get("/grades.zip")
    def archive() -> Response:
        headers = {"content-disposition": 'attachment; filename="grades.zip"'}
        return StreamingResponse(_archive(grades), media_type="application/zip", headers=headers)

    return router


def _archive(grades: Grades) -> Iterator[bytes]:
    text, pictures = grades.manifest(lambda picture: f"tiles/{picture.name}")
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("grades.csv", text.encode("utf-8-sig"))
            for picture in pictures:
                archive.write(picture, f"tiles/{picture.name}")
        file.seek(0)
        yield from iter(lambda: file.read(1 << 20), b"")
