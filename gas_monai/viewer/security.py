"""The viewer's token, size limits and browser policy. `Listener` has checked Host and Origin already."""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gas_monai.serving import Listener, refusal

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


class TokenGuard:
    def __init__(self, app: ASGIApp, token: str, listener: Listener) -> None:
        self._app, self._token, self._url = app, token, listener.url
        self._cookie = f"gas-token-{listener.port}"  # cookies ignore ports, and two viewers may share a machine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-store")
                if self._is_token(request.query_params.get("token")):
                    secure = "; Secure" if self._url == f"https://{request.headers['host'].casefold()}" else ""
                    headers.append(
                        "set-cookie", f"{self._cookie}={self._token}; HttpOnly; Path=/; SameSite=Lax{secure}"
                    )
            await send(message)

        await (self._refusal(request) or self._app)(scope, receive, send_with_headers)

    def _is_token(self, offered: str | None) -> bool:
        return offered is not None and hmac.compare_digest(offered.encode(), self._token.encode())

    def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        bearer = headers.get("authorization", "").rpartition(" ")[2]
        if not any(map(self._is_token, (request.query_params.get("token"), request.cookies.get(self._cookie), bearer))):
            return refusal(401, "Open the link that `gas serve` printed: it ends in ?token=…")
        if "transfer-encoding" in headers:
            return refusal(411, "A request must state its length.")
        is_upload = (request.method, request.scope["path"]) == ("PUT", "/api/slides")
        if not is_upload and int(headers.get("content-length", 0)) > MAX_FORM_BYTES:
            return refusal(413, f"A form may hold at most {MAX_FORM_BYTES} bytes.")
        return None
