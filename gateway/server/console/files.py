"""The console's files. They hold no data, so they need no token."""

from pathlib import Path, PurePosixPath

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

from gateway.conversation.errors import GatewayError
from gateway.server.access import Access

# The system's own table may call a script plain text, which a browser then refuses to run.
_MEDIA = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webmanifest": "application/manifest+json",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect", "manifest")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cache-control": "no-cache",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def console_routes(access: Access) -> list[Route]:
    files = StaticFiles(directory=Path(__file__).with_name("static"))

    async def serve(request: Request) -> Response:
        try:
            access.screen(request.headers)
        except GatewayError as refusal:
            return PlainTextResponse(str(refusal), 403, _HEADERS)
        name = request.path_params.get("name", "index.html")
        response = await files.get_response(name, request.scope)
        media = _MEDIA.get(PurePosixPath(name).suffix, "application/octet-stream")
        response.headers.update({**_HEADERS, "content-type": media})
        return response

    return [Route("/", serve), Route("/console/{name:path}", serve)]
