"""`gas serve`: puts the viewer together and runs it."""

import logging
import os
import re
import secrets
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from gas_monai import api
from gas_monai.errors import GasError
from gas_monai.viewer.analysis import Analysis
from gas_monai.viewer.assets import STATIC, require_openseadragon
from gas_monai.viewer.database import Database, state_folder
from gas_monai.viewer.library import Library
from gas_monai.viewer.reads import Reads
from gas_monai.viewer.security import Guard
from gas_monai.viewer.slide_routes import slide_routes
from gas_monai.viewer.studies import Studies
from gas_monai.viewer.study_routes import study_routes
from gas_monai.viewer.uploads import MAX_UPLOAD_BYTES, remove_leftovers

_LOOPBACK = ("127.0.0.1", "localhost", "::1")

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
        return {"classes": reads.classes, "weights": analysis.weights, "has_classifier": bool(analysis.classifier), "max_upload_bytes": MAX_UPLOAD_BYTES}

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
    **hardware: Any,
) -> None:
    if not folder.is_dir():
        raise GasError(f"{folder}: no such folder. Name the folder that holds the slides.")
    require_openseadragon()
    token = os.environ.get("GAS_TOKEN") or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{24,}", token, re.ASCII):
        raise GasError("GAS_TOKEN must be at least 24 letters, digits, - or _. Unset it to get a random token.")
    with _listen(host, port) as listener:
        port = listener.getsockname()[1]
        origins = _origins(host, port, public_url)
        database = Database(state_folder(folder))
        library, reads = Library(folder, database, mpp), Reads(database, classes, reference)
        remove_leftovers(library.folder)
        slides = api.load_frozen_classifier(classifier, encoder, weights, **hardware) if classifier else None
        load_scorer = partial(api.load_scorer, quality_weights, **hardware)
        with closing(Analysis(library, database.path.parent, api.load_converter(weights, **hardware), load_scorer, slides)) as analysis:
            app = Guard(build_app(library, analysis, reads, Studies(database)), token, origins, port)
            # No access log: addresses hold the token and readers' names.
            config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, lifespan="off", timeout_graceful_shutdown=2)
            if host not in _LOOPBACK:
                log.warning("Other machines can reach the viewer without encryption. Put it behind a TLS proxy.")
            log.info("For research use only. Reads are saved in %s. Open:\n\n    %s/?token=%s\n", database.path, origins[0], token)
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise GasError(f"{host}:{port}: cannot listen there ({error}). Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _origins(host: str, port: int, public_url: str | None) -> list[str]:
    """The addresses that the viewer answers to; the first is the one to print."""
    names = [socket.gethostname() if host in ("0.0.0.0", "::") else host, *_LOOPBACK]
    origins = [f"http://{f'[{name}]' if ':' in name else name}{'' if port == 80 else f':{port}'}" for name in names]
    if public_url is None:
        return origins
    address = urlsplit(public_url)
    if address.scheme not in ("http", "https") or not address.netloc or address.path.strip("/"):
        raise GasError(f"--public-url is {public_url!r}. Give an address with no path, such as https://gas.example.org.")
    return [f"{address.scheme}://{address.netloc.removesuffix(':443')}", *origins]
