"""Limits on nesting, on size and on a token's open requests."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.conversation.errors import GatewayError
from gateway.conversation.nesting import check_nesting
from tests.faults.sockets import request_by_hand
from tests.support.admin import TOKENS, as_token
from tests.support.dialects import SEEDED
from tests.support.gateway import until
from tests.support.provider import Answer, Call, Failure, in_order
from tests.support.talk import Agent, user

DEEPEST = 128
DIALECTS = ("chat", "messages", "responses")
TYPES = {"chat": "openai-compatible", "messages": "anthropic", "responses": "openai-responses"}


def nested(depth):
    return '{"a":' * (depth - 1) + "{}" + "}" * (depth - 1)


@SEEDED
@given(st.lists(st.text('[]{}"\\a中', max_size=6), min_size=1, max_size=5), st.integers(-1, 1), st.booleans())
def test_only_brackets_outside_strings_count(texts, beyond, escaped):
    value = "[" * 200
    for level in range(DEEPEST + beyond):
        text = texts[level % len(texts)]
        value = {text: value} if level % 2 else [text, value, text]
    document = json.dumps(value, ensure_ascii=escaped).encode()

    if beyond > 0:
        with pytest.raises(GatewayError, match="128 levels"):
            check_nesting(document)
    else:
        check_nesting(document)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_deep_nesting_is_refused_wherever_it_is(gw, provider, dialect):
    async def post(depth, **fields):
        agent = Agent("hello", dialect, **fields)
        agent.history = [user("hello") | ({} if fields else {"extra": "DEEP"})]
        body = json.dumps(agent.body).replace('"DEEP"', nested(depth))
        return await gw.http.post("/chat/completions" if dialect == "chat" else f"/{dialect}", content=body)

    for depth in (DEEPEST + 1, 600, *range(940, 1000, 6), 100_000):
        for fields in ({}, {"tools": "DEEP"}, {"metadata": "DEEP"}):
            response = await post(depth, **fields)
            assert (response.status_code, "nested too deeply" in response.text) == (400, True), response.text
    assert (provider.requests, gw.transcripts()) == ([], [])
    assert (await post(DEEPEST - 1)).status_code == 200


@pytest.mark.parametrize("path", ["/mcp", "/api/memory/notes"])
async def test_other_routes_refuse_deep_nesting_too(gw, path):
    response = await gw.http.post(path, content=nested(100_000))

    assert (response.status_code, "nested too deeply" in response.text) == (400, True)


@pytest.mark.parametrize("upstream", DIALECTS)
async def test_deep_arguments_from_a_model_do_not_wedge_a_session(start, provider, upstream):
    """Arguments are text inside the JSON, until a translation or a summary reads them."""
    provider.script = in_order(Answer(calls=[Call("read", nested(600))], piece=9000), "ok")
    async with start(providers={"default": {"type": TYPES[upstream]}}) as gw:
        assert (await gw.chat("one", key="k", stream=True)).status_code != 500
        await gw.say("two", key="k")
        await gw.say("three", key="k")
        assert (await gw.say("/compact", key="k")).startswith("Compacted")
        await gw.say("four", key="k")


async def test_a_body_that_is_announced_too_large_is_refused_before_it_is_sent(gw):
    async with request_by_hand(gw, b"{", length=128 * 2**20 + 1) as reader:
        assert b" 413 " in await reader.readline()
        await reader.readuntil(b"gateway.maxBodyBytes")


async def test_a_body_of_unknown_length_is_refused_at_the_limit(start):
    async def chunks():
        for _ in range(11):
            yield b" " * 1000

    async with start(gateway={"maxBodyBytes": 10_000}) as gw:
        assert (await gw.http.post("/v1/messages", content=chunks())).status_code == 413


@pytest.mark.parametrize("stream", [False, True])
async def test_a_token_with_too_many_open_requests_is_told_to_come_back(start, provider, stream):
    go = asyncio.Event()
    provider.script = lambda received: Answer("ok", pause=go if received.last_user_text == "slow" else None)
    ann, bob = as_token("ann"), as_token("bob")
    async with start(gateway={"tokens": TOKENS, "maxRequestsPerToken": 2}) as gw:
        slow = asyncio.gather(*(gw.chat("slow", headers=ann, stream=stream) for _ in range(2)))
        await until(lambda: provider.in_flight == 2)
        refused = await gw.chat("quick", headers=ann)
        counted = await Agent("quick", "messages", ann).post(gw, "/count_tokens")
        await gw.say("quick", headers=bob)
        assert (await gw.http.get("/api/lanes", headers=ann)).status_code == 200
        go.set()
        await slow
        await gw.say("quick", headers=ann)

    assert (refused.status_code, counted.status_code, refused.headers["retry-after"]) == (429, 429, "5")
    assert "gateway.maxRequestsPerToken" in refused.text


async def test_a_request_that_fails_stops_counting(start, provider):
    provider.script = in_order(Failure(500), "ok")
    async with start(gateway={"maxRequestsPerToken": 1}) as gw:
        assert (await gw.http.post("/v1/messages", content="{")).status_code == 400
        assert (await gw.chat("hello")).status_code == 502
        await gw.say("hello")
