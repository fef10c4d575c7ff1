"""The viewer's tokens, size limits and browser policy. `Listener` has checked Host and Origin already."""

import hmac
import os
import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gas_monai.errors import GasError
from gas_monai.serving import Listener, refusal
from gas_monai.viewer.assets import STATIC

MAX_FORM_BYTES = 65_536
_OF_THE_SIGN_IN_PAGE = ("/sign-in.js", "/style.css")
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; "
        "frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class TokenGuard:
    """Either token opens the viewer. The owner's also shows results and closes studies."""

    def __init__(self, app: ASGIApp, token: str, owner_token: str, listener: Listener) -> None:
        self._app, self._tokens, self._url = app, (token, owner_token), listener.url
        self._cookie = f"gas-token-{listener.port}"  # cookies ignore ports, and two viewers may share a machine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        in_link, bearer = request.query_params.get("token"), request.headers.get("authorization", "").rpartition(" ")[2]
        token = next(filter(self._is_token, (in_link, bearer, request.cookies.get(self._cookie))), None)
        scope["is_owner"] = token == self._tokens[1]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-store")
                if self._is_token(in_link):
                    secure = "; Secure" if self._url == f"https://{request.headers['host'].casefold()}" else ""
                    headers.append("set-cookie", f"{self._cookie}={in_link}; HttpOnly; Path=/; SameSite=Lax{secure}")
            await send(message)

        is_let_in = token or (request.method == "GET" and scope["path"] in _OF_THE_SIGN_IN_PAGE)
        refused = _size_refusal(request) if is_let_in else _token_refusal(request)
        await (refused or self._app)(scope, receive, send_with_headers)

    def _is_token(self, offered: str | None) -> bool:
        return any(hmac.compare_digest((offered or "").encode(), token.encode()) for token in self._tokens)


def token_from(variable: str) -> str:
    token = os.environ.get(variable) or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{24,}", token, re.ASCII):
        raise GasError(f"{variable} must be at least 24 letters, digits, - or _. Unset it to get a random token.")
    return token


def _token_refusal(request: Request) -> Response:
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        return HTMLResponse((STATIC / "sign-in.html").read_bytes(), 401, {"connection": "close"})
    return refusal(401, "Open the link that `gas serve` printed: it ends in ?token=…")


def _size_refusal(request: Request) -> Response | None:
    if "transfer-encoding" in request.headers:
        return refusal(411, "A request must state its length.")
    is_upload = (request.method, request.scope["path"]) == ("PUT", "/api/slides")
    if not is_upload and int(request.headers.get("content-length", 0)) > MAX_FORM_BYTES:
        return refusal(413, f"A form may hold at most {MAX_FORM_BYTES} bytes.")
    return None
