"""The part of MONAI Label's server that is offered. It has no login, and its other routes copy or delete slides."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from urllib.parse import parse_qsl, unquote, urlencode

from starlette.types import ASGIApp, Receive, Scope, Send

from gas_monai.serving import refusal

_LOOKUPS = {("GET", "/info"), ("GET", "/datastore"), ("HEAD", "/datastore/image")}
# The server's address is all that a user of QuPath's extension can set, so it may end with the scale of uploads.
_SCALE_IN_ADDRESS = re.compile(r"/mpp/(\d*\.?\d+)/*(/.*)")
ADDRESSED_MPP: ContextVar[float | None] = ContextVar("mpp", default=None)


def inference_only(app: ASGIApp, is_listed: Callable[[str], object]) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        scaled = _SCALE_IN_ADDRESS.fullmatch(scope["path"])
        ADDRESSED_MPP.set(float(scaled[1]) if scaled else None)
        scope = _as_label_expects({**scope, "path": scaled[2] if scaled else scope["path"]}, is_listed)
        is_offered = _is_offered(scope["method"], scope["path"].rstrip("/"))
        answer = app if is_offered else refusal(403, "Only /info/, /infer/… and the list at /datastore/ are served.")
        await answer(scope, receive, send)

    return guarded


def _as_label_expects(scope: Scope, is_listed: Callable[[str], object]) -> Scope:
    """QuPath's extension posts JSON without saying so, and names a slide as its URI spells it, with %20 for a space."""
    query = [
        (key, unquote(value) if key == "image" and not is_listed(value) and is_listed(unquote(value)) else value)
        for key, value in parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    ]
    is_unlabelled = scope["path"].startswith("/infer/wsi/") and b"content-type" not in dict(scope["headers"])
    headers = [*scope["headers"], *[(b"content-type", b"application/json")] * is_unlabelled]
    return {**scope, "query_string": urlencode(query).encode(), "headers": headers}


def _is_offered(method: str, path: str) -> bool:
    return (method, path) in _LOOKUPS or (method == "POST" and path.startswith("/infer/"))
