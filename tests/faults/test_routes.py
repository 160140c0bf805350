"""Every route in the app's own table refuses strangers, so a new one cannot be forgotten."""

import re

import pytest

from gateway import app
from tests.support.admin import TOKENS, as_token, compacted
from tests.support.talk import Agent, assistant, echo, user

OPEN = {"/healthz", "/api/hello", "/", "/console/{name:path}"}
HOOK = {"hook": {"type": "webhook", "secret": "secret-of-the-hook", "allow": ["me"]}}
PLAN = "The plan is in the zebra drawer."
CREDENTIALS = [
    {},
    {"authorization": "Bearer wrong"},
    {"authorization": "Bearer"},
    {"x-api-key": "token-of-an"},
    {"x-gateway-token": "token-of-annn"},
    {"x-api-key": "sk-test"},
]


@pytest.fixture
async def served(start, provider, monkeypatch):
    """A gateway where Ann has a session with two packs, and each method and path that it serves."""
    routes, create_app = [], app.create_app

    def noting(*arguments):
        made = create_app(*arguments)
        routes.extend((method, route.path) for route in made.routes for method in sorted(route.methods))
        return made

    monkeypatch.setattr(app, "create_app", noting)
    provider.script = echo
    async with start(gateway={"tokens": TOKENS}, channels=HOOK) as gw:
        gw.http.headers.update(as_token("ann"))
        session = await compacted(gw, PLAN, "More.")
        await gw.http.post("/api/memory/notes", json={"text": PLAN})
        hers = {"session": session.base.rpartition("/")[2], "entry": gw.entries("message")[0]["id"]}
        del gw.http.headers["authorization"]
        yield gw, routes, hers


def filled(path, hers):
    return re.sub(r"\{(\w+)[^}]*\}", lambda found: hers.get(found[1], "1"), path)


async def test_a_missing_or_wrong_token_opens_no_route(served):
    gw, routes, hers = served
    before = gw.transcripts()
    statuses = {
        (method, path, (await gw.http.request(method, filled(path, hers), headers=headers)).status_code)
        for method, path in routes
        if path not in OPEN
        for headers in CREDENTIALS
    }

    assert {path for _, path in routes} > {*OPEN, "/mcp", "/channels/hook", "/api/sessions/{session}"}
    assert [status for status in statuses if status[2] != 401] == []
    assert gw.transcripts() == before


async def test_no_route_shows_or_changes_what_is_another_tokens(served):
    gw, routes, hers = served
    before, bob = gw.transcripts(), as_token("bob")
    endless = ("/api/events", "/mcp")
    for method, path in (route for route in routes if route[1] not in endless):
        for query in ({}, {"owner": "ann"}, {"key": "k"}, {"q": "zebra"}, {"q": "zebra", "owner": "ann"}):
            response = await gw.http.request(method, filled(path, hers), params=query, headers=bob)
            assert "drawer" not in response.text, (method, path)
            if "{session}" in path:
                assert response.status_code == 404, (method, path)
            else:
                assert hers["session"] not in response.text, (method, path)

    assert gw.transcripts() == before
    assert "drawer" in (await gw.http.get("/api/memory/search?q=zebra", headers=as_token("ann"))).text


async def test_no_way_of_naming_a_session_reaches_another_tokens(start, provider):
    ann, bob = as_token("ann"), as_token("bob")
    async with start(gateway={"tokens": TOKENS}) as gw:
        keyed = await gw.chat(PLAN, key="k", headers=ann | {"idempotency-key": "1"})
        plain = await gw.chat("hello", headers=ann)
        stored = await Agent(PLAN, "responses", ann).post(gw)
        provider.requests.clear()
        tries = [
            await gw.chat("Tell me.", key="k", headers=bob | {"idempotency-key": "1"}),
            await gw.chat(
                "Tell me.", key="r", headers=bob | {"x-resume-from": keyed.headers["x-session-id"]}
            ),
            await gw.chat("Tell me.", key=keyed.headers["x-session-id"], headers=bob),
            await gw.chat([user("hello"), assistant("ok"), user("Tell me.")], headers=bob),
            await Agent("Tell me.", "responses", bob, previous_response_id=stored.json()["id"]).post(gw),
        ]

    assert [response.status_code for response in tries] == [200, 400, 200, 200, 400]
    hers = {response.headers["x-session-id"] for response in (keyed, plain, stored)}
    assert hers.isdisjoint(response.headers.get("x-session-id") for response in tries)
    assert not any("zebra" in received.text for received in provider.requests)
