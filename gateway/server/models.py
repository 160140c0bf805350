"""The model APIs."""

from dataclasses import dataclass
from functools import partial

from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response

from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.wire import Dialect, Request
from gateway.dialects import codec_for
from gateway.runtime import Runtime
from gateway.server.access import Caller
from gateway.server.bodies import read_body
from gateway.server.replies import JSON, RunResponse, session_headers
from gateway.settings.schema import GatewaySettings
from gateway.threads import offload

_SCANNED_PER_DECODED_BYTE = 128
"""Splitting a body only scans it, so much more of it can be done at once."""


def dialect_of(http: HttpRequest) -> Dialect:
    """The dialect in which this caller expects its errors."""
    path = http.scope["path"]
    if "/chat/" in path:
        return Dialect.CHAT
    if "/responses" in path:
        return Dialect.RESPONSES
    return Dialect.MESSAGES if "/messages" in path or "anthropic-version" in http.headers else Dialect.CHAT


@dataclass(frozen=True)
class ModelApi:
    runtime: Runtime
    settings: GatewaySettings

    async def turn(self, http: HttpRequest, caller: Caller) -> Response:
        request = await self._read(http)
        run = await self.runtime.submit(caller.name, caller.headers, request)
        session_id = partial(self.runtime.session_id, run)
        return RunResponse(run, request, self.settings.keep_alive_ms / 1000, session_id)

    async def count_tokens(self, http: HttpRequest, caller: Caller) -> Response:
        route, session_id, tokens = await self.runtime.count(
            caller.name, caller.headers, await self._read(http)
        )
        return JSONResponse({"input_tokens": tokens}, headers=session_headers(route.key, session_id))

    async def models(self, http: HttpRequest, caller: Caller) -> Response:
        return Response(
            codec_for(dialect_of(http)).listing(await self.runtime.providers.models()), media_type=JSON
        )

    async def no_websocket(self, http: HttpRequest, caller: Caller) -> Response:
        """Codex falls back to HTTP at once on a 426, and only after seconds on anything else."""
        error = GatewayError(Fault.BAD_REQUEST, "This gateway has no WebSocket. Send a POST to this address.")
        return Response(codec_for(Dialect.RESPONSES).error(error)[1], 426, media_type=JSON)

    async def _read(self, http: HttpRequest) -> Request:
        body = await read_body(http, self.settings.max_body_bytes)
        return await offload(
            len(body) // _SCANNED_PER_DECODED_BYTE, partial(codec_for(dialect_of(http)).parse, body)
        )
