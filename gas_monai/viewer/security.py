"""Who may talk to the viewer: a token always, and only from the addresses it is known by."""

import hmac
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_FORM_BYTES = 65_536
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; "
        "frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Guard:
    """`origins` are the viewer's own, such as `http://127.0.0.1:8400`."""

    def __init__(self, app: ASGIApp, token: str, origins: Collection[str], port: int) -> None:
        self._app, self._token, self._origins = app, token, {origin.casefold() for origin in origins}
        self._hosts = {urlsplit(origin).netloc for origin in self._origins}
        self._secure_hosts = {urlsplit(origin).netloc for origin in self._origins if origin.startswith("https:")}
        self._cookie = f"gas-token-{port}"  # cookies ignore ports, and two viewers may share a machine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-store")
                if self._is_token(request.query_params.get("token")):
                    secure = "; Secure" if request.headers.get("host", "").casefold() in self._secure_hosts else ""
                    headers.append("set-cookie", f"{self._cookie}={self._token}; HttpOnly; Path=/; SameSite=Lax{secure}")
            await send(message)

        if refusal := self._refusal(request):
            await JSONResponse({"detail": refusal[1]}, refusal[0], {"connection": "close"})(scope, receive, send)
        else:
            await self._app(scope, receive, send_with_headers)

    def _is_token(self, offered: str | None) -> bool:
        return offered is not None and hmac.compare_digest(offered.encode(), self._token.encode())

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers = request.headers
        if headers.get("host", "").casefold() not in self._hosts:
            return 403, "The viewer is not known by this address. Behind a proxy, start it with --public-url."
        is_embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.url.path != "/"
        if is_embedded or ("origin" in headers and headers["origin"].casefold() not in self._origins):
            return 403, "Requests from other sites are refused."
        offered = request.query_params.get("token"), request.cookies.get(self._cookie), headers.get("authorization", "").rpartition(" ")[2]
        if not any(map(self._is_token, offered)):
            return 401, "Open the link that `gas serve` printed: it ends in ?token=…"
        if "transfer-encoding" in headers:
            return 411, "A request must state its length."
        is_upload = (request.method, request.url.path) == ("PUT", "/api/slides")
        if not is_upload and int(headers.get("content-length", 0)) > MAX_FORM_BYTES:
            return 413, f"A form may hold at most {MAX_FORM_BYTES} bytes."
        return None
