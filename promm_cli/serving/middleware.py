"""Rejecting requests before their bodies are read."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# The bodies of all requests in flight may total this many times `Limits.body_bytes`.
MAX_BODIES_IN_MEMORY = 8


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 64 * 10**6
    pixels: int = 64 * 10**6
    queue: int = 256


def make_busy_error() -> HTTPException:
    return HTTPException(503, "The server's queue is full. Retry after 1 second.", {"Retry-After": "1"})


def find_token_error(headers: Headers, token: str | None) -> HTTPException | None:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if not token or (scheme.lower() == "bearer" and secrets.compare_digest(credentials.encode(), token.encode())):
        return None
    return HTTPException(401, "Send the token as 'Authorization: Bearer ...'.", {"WWW-Authenticate": "Bearer"})


class RequestGuard:
    def __init__(self, app: ASGIApp, limits: Limits, token: str | None) -> None:
        self._app = app
        self._limits = limits
        self._token = token
        self._request_count = 0
        self._byte_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        if error := self._find_error(Headers(scope=scope)):
            return await JSONResponse({"detail": error.detail}, error.status_code, error.headers)(scope, receive, send)
        received_bytes = 0

        async def receive_within_limits() -> Message:
            # A chunked body has no Content-Length.
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            self._byte_count += len(message.get("body", b""))
            if received_bytes > self._limits.body_bytes:
                raise self._make_size_error()
            if self._byte_count > MAX_BODIES_IN_MEMORY * self._limits.body_bytes:
                raise make_busy_error()
            return message

        self._request_count += 1
        try:
            await self._app(scope, receive_within_limits, send)
        finally:
            self._request_count -= 1
            self._byte_count -= received_bytes

    def _find_error(self, headers: Headers) -> HTTPException | None:
        if error := find_token_error(headers, self._token):
            return error
        if int(headers.get("content-length", 0)) > self._limits.body_bytes:
            return self._make_size_error()
        return make_busy_error() if self._request_count >= self._limits.queue else None

    def _make_size_error(self) -> HTTPException:
        return HTTPException(413, f"The request is over the limit of {self._limits.body_bytes / 1e6:g} MB.")
