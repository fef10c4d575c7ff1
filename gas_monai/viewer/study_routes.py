"""HTTP routes for the two studies."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter
from fastapi import Path as InPath
from fastapi.responses import Response
from pydantic import BaseModel, Field

from gas_monai.report.page import plain
from gas_monai.viewer.library import Library
from gas_monai.viewer.reads import Reads
from gas_monai.viewer.slide_routes import Name
from gas_monai.viewer.studies import Studies

StudyId = Annotated[int, InPath(ge=0, le=10**9)]


class _Timed(BaseModel):
    seconds: float = Field(ge=0, le=10**7)


class ReadForm(_Timed):
    stage: Literal["frozen", "converted"]
    diagnosis: str
    confidence: int = Field(ge=1, le=3)


class AnswerForm(_Timed):
    position: int = Field(ge=0)
    answer: str


def _csv(text: str, name: str) -> Response:
    """With a byte-order mark, without which Excel garbles names that are not ASCII."""
    return Response(
        text.encode("utf-8-sig"),
        media_type="text/csv",
        headers={"content-disposition": f'attachment; filename="{name}"'},
    )


def study_routes(library: Library, reads: Reads, studies: Studies, weights: str) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.get("/slides/{identifier}/reads")
    def read_state(identifier: str, reader: Name, browser: Name = "") -> dict[str, Any]:
        return reads.state(library.find(identifier).name, reader, browser)

    @router.post("/slides/{identifier}/reads")
    def save_read(identifier: str, form: ReadForm, reader: Name, browser: Name = "") -> dict[str, Any]:
        reads.save(library.find(identifier).name, reader, browser, weights=weights, **form.model_dump())
        return read_state(identifier, reader, browser)

    @router.get("/reads/summary")
    def read_summary() -> Any:
        return plain(reads.summary())

    @router.get("/reads.csv")
    def export_reads() -> Response:
        return _csv(reads.export(), "reads.csv")

    @router.get("/studies")
    def list_studies() -> list[dict[str, Any]]:
        return studies.all()

    @router.get("/studies/{study}")
    def progress(study: StudyId, reader: Name) -> dict[str, Any]:
        return studies.progress(study, reader)

    @router.get("/studies/{study}/patch.png")
    def patch(study: StudyId, reader: Name, position: int) -> Response:
        return Response(studies.picture(study, reader, position), media_type="image/png")

    @router.post("/studies/{study}/answers")
    def answer(study: StudyId, form: AnswerForm, reader: Name) -> dict[str, Any]:
        studies.answer(study, reader, **form.model_dump())
        return studies.progress(study, reader)

    @router.get("/studies/{study}/results")
    def results(study: StudyId) -> Any:
        return plain(studies.results(study))

    @router.get("/studies/{study}/answers.csv")
    def export_answers(study: StudyId) -> Response:
        return _csv(studies.export(study), f"study-{study}.csv")

    return router
