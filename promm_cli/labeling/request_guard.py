"""Keeping other websites, which the user's browser also visits, away from the labeling server."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is accepted, since an SSH tunnel may change it. Another host name means DNS rebinding.
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
DEFAULT_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SameOriginGuard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in DEFAULT_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        error = _find_error(Headers(scope=scope)) if scope["type"] == "http" else None
        await (JSONResponse({"detail": error}, 403) if error else self._app)(scope, receive, send_with_headers)


def _find_error(headers: Headers) -> str | None:
    host = headers.get("host", "")
    if not LOOPBACK_HOST.fullmatch(host):
        return "The Host header must be 127.0.0.1, localhost or [::1]."
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return "The Origin header must be this server's."
    return None
