"""The floor for a proxy in Python: it copies bytes. Run it as `python -m benchmarks.speed.relay PORT URL`."""

import sys

import httpx
import uvicorn
from httpx_aiohttp import AiohttpTransport
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route


def create_app(provider: str) -> Starlette:
    client = httpx.AsyncClient(
        transport=AiohttpTransport(limits=httpx.Limits(max_connections=None)), timeout=60
    )

    async def relay(request: Request) -> Response:
        headers = {"content-type": "application/json"}
        sent = client.build_request(
            "POST", provider + request.url.path, content=await request.body(), headers=headers
        )
        answer = await client.send(sent, stream=True)
        kind = answer.headers["content-type"]
        if kind.startswith("text/event-stream"):
            return StreamingResponse(
                answer.aiter_raw(), media_type=kind, background=BackgroundTask(answer.aclose)
            )
        return Response(await answer.aread(), answer.status_code, media_type=kind)

    return Starlette(routes=[Route("/v1/chat/completions", relay, methods=["POST"])])


if __name__ == "__main__":
    uvicorn.run(
        create_app(sys.argv[2]),
        port=int(sys.argv[1]),
        log_level="error",
        access_log=False,
        timeout_keep_alive=120,
    )
