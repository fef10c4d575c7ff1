"""`gas serve`: puts the viewer together and runs it."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from gas_monai import api
from gas_monai.errors import GasError
from gas_monai.serving import Listener
from gas_monai.slides.maps import GREEN
from gas_monai.slides.marks import notice_for
from gas_monai.viewer.analysis import Analysis
from gas_monai.viewer.assets import STATIC, require_openseadragon
from gas_monai.viewer.database import Database
from gas_monai.viewer.exposures import Exposures
from gas_monai.viewer.grade_queue import GradeQueue
from gas_monai.viewer.grade_routes import grade_routes
from gas_monai.viewer.grades import Grades
from gas_monai.viewer.library import Library
from gas_monai.viewer.read_results import ReadResults
from gas_monai.viewer.reads import Reads
from gas_monai.viewer.security import TokenGuard, token_from
from gas_monai.viewer.slide_routes import slide_routes
from gas_monai.viewer.studies import Studies
from gas_monai.viewer.study_routes import read_routes, study_routes
from gas_monai.viewer.tasks import Tasks
from gas_monai.viewer.uploads import MAX_UPLOAD_BYTES, remove_leftovers
from gas_monai.viewer.web import IsOwner
from gas_monai.viewer.worklist import Worklist

log = logging.getLogger(__name__)


def build_app(library: Library, settings: dict[str, Any], routers: Iterable[APIRouter]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    def refuse(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, RequestValidationError):
            return JSONResponse({"detail": "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())}, 422)
        return JSONResponse({"detail": library.public(error)}, getattr(error, "status", 422))

    for kind in (GasError, OSError, ClientDisconnect, RequestValidationError):
        app.add_exception_handler(kind, refuse)

    @app.get("/api/settings")
    def page_settings(is_owner: IsOwner) -> dict[str, Any]:
        return settings | {"is_owner": is_owner}

    for router in routers:
        app.include_router(router)
    app.mount("/", StaticFiles(directory=STATIC, html=True))
    return app


def serve(
    folder: Path,
    port: int = 8400,
    host: str = "127.0.0.1",
    public_url: str | None = None,
    mpp: float | None = None,
    classes: Sequence[str] = ("benign", "malignant"),
    reference: Path | None = None,
    weights: str | None = None,
    quality_weights: str | None = None,
    classifier: str | None = None,
    encoder: str | None = None,
    watch: bool = False,
    **shared: Any,
) -> None:
    if not folder.is_dir():
        raise GasError(f"{folder}: no such folder. Name the folder that holds the slides.")
    require_openseadragon()
    token, owner_token = token_from("GAS_TOKEN"), token_from("GAS_OWNER_TOKEN")
    if token == owner_token:
        raise GasError("GAS_OWNER_TOKEN is the same as GAS_TOKEN, which would show results to readers. Change one.")
    listener, database = Listener(host, port, public_url), Database(folder)
    library, exposures = Library(folder, database, mpp), Exposures(database)
    reads = Reads(database, exposures, classes)
    results = ReadResults(database, library, reads, reference)
    grades = Grades(folder)
    remove_leftovers(library.folder)
    converter, load_scorer = (
        api.load_converter(weights, **shared),
        partial(api.load_scorer, quality_weights, **shared),
    )
    slides = api.load_frozen_classifier(classifier, encoder, weights, quality_weights, **shared)
    with closing(Analysis(library, converter, load_scorer, slides)) as analysis:
        tasks = Tasks(library, analysis, database.path.parent)
        worklist = Worklist(database, library, tasks)
        routers = [
            slide_routes(library, analysis, tasks, worklist, exposures),
            read_routes(database, library, reads, results, analysis.weights),
            study_routes(database, library, reads, Studies(database, exposures)),
            grade_routes(grades, GradeQueue(grades, library, analysis)),
        ]
        settings = {
            "classes": reads.classes,
            "weights": analysis.weights,
            "notice": notice_for(analysis.weights),
            "has_classifier": bool(slides),
            "max_upload_bytes": MAX_UPLOAD_BYTES,
            "is_watching": watch,
            "heat": GREEN,
        }
        log.info("%s/?token=%s", listener.url, token)
        log.info("Open that link. For research use only. Reads are saved in %s.", database.path)
        log.info("A study's owner sees its results, and closes it, at %s/?token=%s#/reads", listener.url, owner_token)
        if watch:
            analysis.scorer.start()  # ahead of the first slide
        with worklist.watching() if watch else nullcontext():
            listener.run(TokenGuard(build_app(library, settings, routers), token, owner_token, listener))
