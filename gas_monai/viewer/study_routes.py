"""HTTP routes for the two studies, and for their readers and owner."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends
from fastapi import Path as InPath
from fastapi.responses import Response
from pydantic import BaseModel, Field

from gas_monai.report.page import plain
from gas_monai.viewer.closings import PROSPECTIVE, is_closed, set_closed
from gas_monai.viewer.database import Database
from gas_monai.viewer.library import Library, SlideFile
from gas_monai.viewer.read_results import ReadResults
from gas_monai.viewer.readers import People, Visitor
from gas_monai.viewer.reads import Reads
from gas_monai.viewer.refusals import Forbidden
from gas_monai.viewer.studies import Studies
from gas_monai.viewer.web import IsOwner, Name, Who, csv_response

StudyId = Annotated[int, InPath(ge=0, le=10**9)]
Flag = Annotated[bool, Body(embed=True)]


class ReadForm(BaseModel):
    stage: Literal["frozen", "converted"]
    diagnosis: str
    confidence: int = Field(ge=1, le=3)


class AnswerForm(BaseModel):
    position: int = Field(ge=0)
    answer: str
    seconds: float = Field(ge=0, le=10**7)


class Statement(BaseModel):
    """Whether the visitor is the one who used this browser as `other`."""

    other: str = Field(max_length=100)
    same: bool


def read_routes(database: Database, library: Library, reads: Reads, results: ReadResults, weights: str) -> APIRouter:
    router = APIRouter(prefix="/api")
    File = Annotated[SlideFile, Depends(library.find)]

    @router.get("/slides/{identifier}/reads")
    def read_state(file: File, visitor: Who) -> dict[str, Any]:
        return reads.state(file, visitor)

    @router.post("/slides/{identifier}/reads")
    def save_read(file: File, form: ReadForm, visitor: Who) -> dict[str, Any]:
        reads.save(file, visitor, weights=weights, **form.model_dump())
        return reads.state(file, visitor)

    @router.post("/slides/{identifier}/reads/clock")
    def tick(file: File, visitor: Who, leaving: bool = False) -> dict[str, Any]:
        reads.tick(file, visitor, leaving)
        return reads.state(file, visitor)

    @router.post("/slides/{identifier}/reads/doubt")
    def settle(file: File, statement: Statement, visitor: Who) -> dict[str, Any]:
        reads.settle(file, visitor, statement.other, statement.same)
        return reads.state(file, visitor)

    @router.get("/reader/earlier")
    def must_ask(visitor: Who, other: Name) -> bool:
        with database.connect() as connection:
            return People(connection).needs_asking(visitor.named(), Visitor(other).named())

    @router.post("/reader/earlier")
    def say(statement: Statement, visitor: Who) -> None:
        with database.transaction() as connection:
            People(connection).say(visitor.named(), Visitor(statement.other).named(), statement.same)

    @router.get("/reads/summary")
    def summary(visitor: Who, is_owner: IsOwner) -> Any:
        closed = _is_closed(database, PROSPECTIVE)
        return {"closed": closed} | (plain(results.summary()) if closed or is_owner else results.own_counts(visitor))

    @router.get("/reads.csv")
    def export(is_owner: IsOwner, history: bool = False) -> Response:
        _require_results(database, PROSPECTIVE, is_owner)
        return csv_response(results.export(history), "reads-history.csv" if history else "reads.csv")

    return router


def study_routes(database: Database, library: Library, reads: Reads, studies: Studies) -> APIRouter:
    router = APIRouter(prefix="/api/studies")

    @router.get("")
    def list_studies() -> list[dict[str, Any]]:
        return studies.all()

    @router.get("/{study}")
    def progress(study: StudyId, visitor: Who) -> dict[str, Any]:
        listed = sorted({file.content for file in library.scan()}.intersection(studies.slides(study)))
        return studies.progress(study, visitor) | {"first_reads_at_stake": reads.at_stake_among(listed, visitor)}

    @router.get("/{study}/patch.png")
    def patch(study: StudyId, visitor: Who, position: int) -> Response:
        return Response(studies.picture(study, visitor, position), media_type="image/png")

    @router.post("/{study}/answers")
    def answer(study: StudyId, form: AnswerForm, visitor: Who) -> dict[str, Any]:
        studies.answer(study, visitor, **form.model_dump())
        return studies.progress(study, visitor)

    @router.get("/{study}/results")
    def results(study: StudyId, visitor: Who, is_owner: IsOwner) -> Any:
        return plain(studies.results(study, None if is_owner or _is_closed(database, study) else visitor))

    @router.get("/{study}/answers.csv")
    def export(study: StudyId, is_owner: IsOwner) -> Response:
        _require_results(database, study, is_owner)
        return csv_response(studies.export(study), f"study-{study}.csv")

    @router.post("/{study}/closed")
    def close(study: StudyId, closed: Flag, is_owner: IsOwner) -> None:
        """Study 0 is the prospective one."""
        if not is_owner:
            raise Forbidden("Only the study's owner can do that, by the second link that `gas serve` printed.")
        set_closed(database, study, closed)

    return router


def _is_closed(database: Database, study: int) -> bool:
    with database.connect() as connection:
        return is_closed(connection, study)


def _require_results(database: Database, study: int, is_owner: bool) -> None:
    if not (is_owner or _is_closed(database, study)):
        raise Forbidden("Results are kept from readers until the study is closed. Its owner has a link of their own.")
