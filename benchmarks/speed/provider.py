"""A Chat Completions provider that answers at once. Run it as `python -m benchmarks.speed.provider PORT`.

A request's `max_tokens` is the number of events in a streamed reply, and its `seed` the milliseconds between
them. It reads only the ends of a body, so that it takes little CPU from what is being measured.
"""

import asyncio
import re
import sys
from itertools import count

import uvloop
from aiohttp import web
from msgspec import json

_EDGE = 4096
_numbers = count()


def _field(edges: bytes, name: bytes) -> int:
    found = re.search(rb'"%s": ?(\d+)' % name, edges)
    return int(found[1]) if found else 0


async def _complete(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    edges, number = body[:_EDGE] + body[-_EDGE:], next(_numbers)
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": "bench"}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    if not re.search(rb'"stream": ?true', edges):
        choice = {"index": 0, "message": {"role": "assistant", "content": f"Step {number} is done."}}
        reply = {
            **head,
            "object": "chat.completion",
            "choices": [{**choice, "finish_reason": "stop"}],
            "usage": usage,
        }
        return web.Response(body=json.encode(reply), content_type="application/json")

    def event(delta: dict[str, str], finish: str | None = None, **more: object) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return b"data: %s\n\n" % json.encode(
            {**head, "object": "chat.completion.chunk", "choices": choices, **more}
        )

    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(event({"role": "assistant", "content": ""}))
    word, gap = event({"content": "word "}), _field(edges, b"seed") / 1000
    for _ in range(_field(edges, b"max_tokens")):
        await response.write(word)
        await asyncio.sleep(gap)
    await response.write(event({}, "stop", usage=usage) + b"data: [DONE]\n\n")
    return response


async def _anything(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": "bench", "object": "model"}]})


if __name__ == "__main__":
    app = web.Application(client_max_size=2**28)
    app.add_routes([web.post("/v1/chat/completions", _complete), web.get("/{path:.*}", _anything)])
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, backlog=2048, access_log=None, print=None, loop=loop)
