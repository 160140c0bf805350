"""A client whose own history nears the body limit is led to compact it."""

import json
import re

import pytest

from tests.support.clients import Claude, Codex, Desk, Model, dead_end, finished, work
from tests.support.gateway import running_gateway
from tests.support.provider import ScriptedProvider
from tests.support.talk import Agent, assistant, filler, user

TASK = "Write the parts, and never touch the changelog."
SMALL = {"maxBodyBytes": 40_000}
CLAUDE = {"x-claude-code-session-id": "s"}
CODEX = {"thread-id": "t"}
ASKS_FOR_SUMMARY = re.compile("TEXT ONLY|CHECKPOINT COMPACTION|about to be replaced by a summary")


def grown(dialect, headers, **fields):
    agent = Agent(TASK, dialect, headers, **fields)
    for step in range(10):
        agent.history += [assistant(f"Step {step}."), user(filler(800, step))]
    assert 30_000 < len(json.dumps(agent.body)) < 40_000
    return agent


def usage_in(stream):
    return json.loads(stream.text.rpartition("data: ")[2])["response"]["usage"]


async def test_claude_code_is_told_of_an_overflow_but_may_still_count_and_compact(start, provider):
    async with start(gateway=SMALL) as gw:
        agent = grown("messages", CLAUDE)
        refused = await agent.post(gw)
        assert (refused.status_code, provider.requests) == (400, [])
        assert refused.json()["error"]["message"].startswith("prompt is too long")
        assert "gateway.maxBodyBytes" in refused.text

        assert (await agent.post(gw, "/count_tokens")).status_code == 200
        agent.headers = CLAUDE | {"x-claude-code-request-class": "compaction"}
        assert (await agent.post(gw)).status_code == 200


async def test_codex_gets_its_reply_with_a_total_beyond_any_window(start, provider):
    provider.script = lambda received: 'It says "total_tokens":1 here.'
    async with start(gateway=SMALL) as gw:
        stream = await grown("responses", CODEX, stream=True).post(gw)
        short = await Agent(TASK, "responses", {"thread-id": "short"}, stream=True).post(gw)

    assert usage_in(stream)["total_tokens"] > 10**7 > usage_in(short)["total_tokens"]
    assert usage_in(stream)["input_tokens"] == provider.turns[0].tokens
    assert json.dumps(provider.script(None)) in stream.text


async def test_what_compaction_would_not_shrink_and_unknown_clients_are_left_alone(start):
    async with start(gateway=SMALL) as gw:
        await Agent(filler(8500), "messages", CLAUDE).step(gw)
        await grown("messages", {}).step(gw)


@pytest.mark.clients
@pytest.mark.parametrize(
    "client",
    [
        Claude,
        lambda desk: Claude(desk, CLAUDE_CODE_GATEWAY_HINT_HEADERS="1"),
        Codex,
        lambda desk: Codex(desk, "house-model"),
        lambda desk: Codex(desk, provider='name = "OpenAI"'),
    ],
    ids=["claude", "claude-with-hints", "codex", "codex-unknown-model", "codex-remote-compaction"],
)
async def test_a_real_client_compacts_in_mid_task_and_the_pack_carries_over(client, tmp_path):
    """The client's summaries say only `done`, so whatever else the model knows comes from the pack."""
    model, files = Model(), range(16)

    def script(received):
        return "done" if ASKS_FOR_SUMMARY.search(str(received.messages[-2:])) else model(received)

    settings = {"providers": {"default": {"type": "anthropic"}}, "gateway": {"maxBodyBytes": 240_000}}
    async with (
        dead_end() as (proxy, _),
        ScriptedProvider(script, window=40_000) as provider,
        running_gateway(tmp_path, provider, **settings) as gw,
    ):
        agent = client(Desk(tmp_path / "desk", proxy))
        model.calls = work(agent, files)
        assert await agent.ask(gw, TASK) == "done"

    assert finished(agent.desk, files)
    assert 1 <= [cut["reason"] for cut in gw.entries("compaction")].count("client") <= 5
    assert TASK in provider.turns[-1].text
    assert [n for n in files if f"part{n}.txt" not in provider.turns[-1].text] == []
    assert provider.refusals == []
