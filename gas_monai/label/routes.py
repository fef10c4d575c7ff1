"""The part of MONAI Label's server that is offered. It has no login, and its other routes copy or delete slides."""

from starlette.types import ASGIApp, Receive, Scope, Send

from gas_monai.serving import refusal

_LOOKUPS = {("GET", "/info"), ("GET", "/datastore"), ("HEAD", "/datastore/image")}


def inference_only(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_offered = scope["type"] != "http" or _is_offered(scope["method"], scope["path"].rstrip("/"))
        answer = app if is_offered else refusal(403, "Only /info/, /infer/… and the list at /datastore/ are served.")
        await answer(scope, receive, send)

    return guarded


def _is_offered(method: str, path: str) -> bool:
    return (method, path) in _LOOKUPS or (method == "POST" and path.startswith("/infer/"))
