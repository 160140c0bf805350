"""Two real gateways behind the deployment's nginx file."""

import asyncio
from collections import Counter
from dataclasses import replace

import httpx
import pytest

from tests.channels.test_webhook import Hook, post
from tests.support.clients import Claude, Desk, Model, dead_end, finished, work
from tests.support.cluster import running_nginx, running_nodes
from tests.support.gateway import until
from tests.support.provider import Answer

pytestmark = [pytest.mark.postgres, pytest.mark.timeout(300)]

TASK = "Write the twelve parts. Never touch the README."


@pytest.mark.clients
async def test_claude_code_finishes_a_task_with_cuts_while_its_gateway_is_killed(
    tmp_path, provider, database
):
    model, files = Model(), range(12)

    async def script(received):
        if not received.purpose and len(provider.turns) == 20:
            await next(node for node in nodes if node.name == received.headers["x-node"]).kill()
            return "Nobody hears this."
        return model(received)

    provider.script, provider.window = script, 40_000
    async with (
        running_nodes(2, tmp_path, provider, database) as nodes,
        running_nginx(tmp_path / "nginx", nodes) as url,
        dead_end() as (proxy, _),
    ):
        claude = Claude(desk := Desk(tmp_path / "desk", proxy))
        model.calls = work(claude, files)
        assert await claude.ask(replace(nodes[0].gw, url=url), TASK) == "done"

    assert finished(desk, files)
    assert provider.refusals == []
    assert TASK in provider.turns[-1].text
    assert provider.turns[0].headers["x-node"] != provider.turns[-1].headers["x-node"]
    [lines] = nodes[0].gw.transcripts()
    assert sum(line["type"] == "compaction" for line in lines) >= 2
    assert sum("turn" in line for line in lines) == 37
    assert max(Counter(line["parentId"] for line in lines if line["type"] == "message").values()) == 1


async def test_streams_the_console_and_webhooks_pass_through(tmp_path, provider, database):
    async with (
        Hook() as hook,
        running_nodes(2, tmp_path, provider, database, channels={"chat": hook.settings()}) as nodes,
        running_nginx(tmp_path / "nginx", nodes) as url,
        httpx.AsyncClient(
            base_url=url, headers=nodes[0].gw.http.headers, timeout=60, trust_env=False
        ) as http,
    ):
        gw = replace(nodes[0].gw, url=url, http=http)
        assert (await http.get("/api/status", headers={"origin": url})).status_code == 200
        assert [(await post(gw, "hello", str(number))).status_code for number in range(4)] == [200] * 4

        codex = {"user-agent": "codex_cli_rs/0.40.0", "originator": "codex_cli_rs", "session_id": "s-17"}
        turn = {"model": "test-model", "input": "Hello."}
        assert "s-17" in (await http.post("/v1/responses", json=turn, headers=codex)).headers["x-session-key"]

        provider.script = lambda received: Answer("first piece, then more", piece=11, pause=asyncio.Event())
        body = {"model": "test-model", "messages": [{"role": "user", "content": "Go."}], "stream": True}
        async with http.stream("POST", "/v1/chat/completions", json=body) as response:
            lines = response.aiter_lines()
            while "first piece" not in await anext(lines):
                pass
            await lines.aclose()
        await until(lambda: not provider.in_flight)
