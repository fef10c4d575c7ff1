"""Listening for HTTP, and refusing the requests that a web page on another site could make a browser send."""

import logging
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from gas_monai.errors import GasError

_LOOPBACK = ("127.0.0.1", "localhost", "::1")

log = logging.getLogger(__name__)


class Listener:
    """Takes the port at once, so that a taken one is reported before any model loads."""

    def __init__(self, host: str, port: int, public_url: str | None = None) -> None:
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise GasError(f"{host}:{port}: cannot listen there ({error}). Choose another with --port.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        names = [socket.gethostname() if host in ("0.0.0.0", "::") else host, *_LOOPBACK]
        suffix = "" if self.port == 80 else f":{self.port}"
        origins = [f"http://[{name}]{suffix}" if ":" in name else f"http://{name}{suffix}" for name in names]
        self._origins = [origin.casefold() for origin in ([_origin(public_url)] if public_url else []) + origins]
        self.url = self._origins[0]
        if host not in _LOOPBACK:
            log.warning("Other machines can reach this server without encryption. Put it behind a TLS proxy.")

    def run(self, app: ASGIApp) -> None:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http" and (reason := self._refusal(Request(scope))):
                await refusal(403, reason)(scope, receive, send)
            else:
                await app(scope, receive, send)

        # No access log: addresses hold tokens and readers' names.
        config = uvicorn.Config(
            guarded, log_level="warning", access_log=False, server_header=False, ws="none", timeout_graceful_shutdown=2
        )
        with self._socket, suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([self._socket])

    def _refusal(self, request: Request) -> str | None:
        headers = request.headers
        if headers.get("host", "").casefold() not in (urlsplit(origin).netloc for origin in self._origins):
            return "The server is not known by this address. Behind a proxy, start it with --public-url."
        is_embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.scope["path"] != "/"
        if is_embedded or headers.get("origin", self.url).casefold() not in self._origins:
            return "Requests from other sites are refused."
        return None


def refusal(status: int, reason: str) -> JSONResponse:
    """Closes the connection, so that the rest of an unwanted body is never read."""
    return JSONResponse({"detail": reason}, status, {"connection": "close"})


def _origin(public_url: str) -> str:
    address = urlsplit(public_url)
    if address.scheme not in ("http", "https") or not address.netloc or address.path.strip("/"):
        raise GasError(
            f"--public-url is {public_url!r}. Give an address with no path, such as https://gas.example.org."
        )
    return f"{address.scheme}://{address.netloc.removesuffix(':443')}"
