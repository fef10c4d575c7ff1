"""`gas serve`: puts the viewer together and runs it."""

import logging
import os
import re
import secrets
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from gas_monai import api
from gas_monai.errors import GasError
from gas_monai.serving import Listener
from gas_monai.viewer.analysis import Analysis
from gas_monai.viewer.assets import STATIC, require_openseadragon
from gas_monai.viewer.database import Database, state_folder
from gas_monai.viewer.library import Library
from gas_monai.viewer.reads import Reads
from gas_monai.viewer.security import TokenGuard
from gas_monai.viewer.slide_routes import slide_routes
from gas_monai.viewer.studies import Studies
from gas_monai.viewer.study_routes import study_routes
from gas_monai.viewer.uploads import MAX_UPLOAD_BYTES, remove_leftovers

log = logging.getLogger(__name__)


def build_app(library: Library, analysis: Analysis, reads: Reads, studies: Studies) -> FastAPI:
    app = FastAPI(openapi_url=None)

    def refuse(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, RequestValidationError):
            return JSONResponse({"detail": "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())}, 422)
        return JSONResponse({"detail": library.public(error)}, getattr(error, "status", 422))

    for kind in (GasError, OSError, ClientDisconnect, RequestValidationError):
        app.add_exception_handler(kind, refuse)

    @app.get("/api/settings")
    def settings() -> dict[str, Any]:
        return {
            "classes": reads.classes,
            "weights": analysis.weights,
            "has_classifier": bool(analysis.classifier),
            "max_upload_bytes": MAX_UPLOAD_BYTES,
        }

    app.include_router(slide_routes(library, analysis, reads))
    app.include_router(study_routes(library, reads, studies, analysis.weights))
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
    **shared: Any,
) -> None:
    if not folder.is_dir():
        raise GasError(f"{folder}: no such folder. Name the folder that holds the slides.")
    require_openseadragon()
    token = os.environ.get("GAS_TOKEN") or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{24,}", token, re.ASCII):
        raise GasError("GAS_TOKEN must be at least 24 letters, digits, - or _. Unset it to get a random token.")
    listener, database = Listener(host, port, public_url), Database(state_folder(folder))
    library, reads = Library(folder, database, mpp), Reads(database, classes, reference)
    remove_leftovers(library.folder)
    converter, load_scorer = (
        api.load_converter(weights, **shared),
        partial(api.load_scorer, quality_weights, **shared),
    )
    slides = api.load_frozen_classifier(classifier, encoder, weights, **shared)
    with closing(Analysis(library, database.path.parent, converter, load_scorer, slides)) as analysis:
        app = TokenGuard(build_app(library, analysis, reads, Studies(database)), token, listener)
        log.info("%s/?token=%s", listener.url, token)
        log.info("Open that link. For research use only. Reads are saved in %s.", database.path)
        listener.run(app)
