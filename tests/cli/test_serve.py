import json
import re
import shutil
import socket
import stat
import sys

import pytest

from gateway import __version__
from tests.support.process import CLAWGATE, ROOT, answer, finish, free_port, say, serving
from tests.support.provider import Bytes, Failure, ScriptedProvider, in_order

KEYLESS = {"PROVIDER_BASE_URL": "http://127.0.0.1:9", "PROVIDER_MODEL": "test-model"}


@pytest.fixture
def clone(tmp_path):
    shutil.copy(ROOT / "openclaw.json", tmp_path)
    return tmp_path


def naming(provider):
    return KEYLESS | {"PROVIDER_BASE_URL": provider.url, "PROVIDER_API_KEY": provider.key or ""}


async def refusal(*arguments, cwd, **variables):
    status, output = await finish(CLAWGATE, "serve", *arguments, cwd=cwd, **variables)
    assert status == 1
    assert "Traceback" not in output
    return output


async def curl(http, key, text, *options, cwd):
    body = {"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": text}]}
    _, output = await finish(
        *("curl", "--silent", "--write-out", "%{http_code}", http.base_url.join("/v1/chat/completions")),
        *("-H", f"Authorization: Bearer {key}", "-d", json.dumps(body, ensure_ascii=False), *options),
        cwd=cwd,
    )
    return int(output[-3:]), json.loads(output[:-3])


async def test_help_lists_every_command_without_importing_one(tmp_path):
    _, output = await finish(sys.executable, "-X", "importtime", "-m", "gateway", "--help", cwd=tmp_path)
    assert "pydantic" not in output
    commands = {
        path.relative_to(ROOT / "gateway/cli").parts[0].removesuffix(".py")
        for path in (ROOT / "gateway/cli").rglob("*.py")
        if re.search(r"^@click\.(command\(|group\(\))", path.read_text(), re.M)
    }
    assert set(re.findall(r"^  (\w+)  ", output.partition("Commands:")[2], re.M)) == commands


async def test_version(tmp_path):
    assert await finish(CLAWGATE, "--version", cwd=tmp_path) == (0, f"clawgate {__version__}\n")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_curl_is_answered_through_a_relay_if_it_has_the_relays_key(clone):
    async with ScriptedProvider(lambda received: "通了") as relay:
        settings = json.loads((clone / "openclaw.json").read_text())
        settings["gateway"] |= {"globalLaneConcurrency": 4, "debounceMs": 10}
        settings["providers"]["default"] = {
            "type": "openai-compatible",
            "baseUrl": f"{relay.url}/api",
            "apiKey": "${RELAY_API_KEY}",
            "modelId": "claude-sonnet-4-5",
            "contextWindow": 200_000,
            "reserveTokens": 16_000,
        }
        (clone / "openclaw.json").write_text(json.dumps(settings))
        async with serving(CLAWGATE, "serve", cwd=clone, RELAY_API_KEY=relay.key) as http:
            bare = await curl(http, relay.key, "只回复两个字：通了", cwd=clone)
            typed = await curl(http, relay.key, "再来", "-H", "Content-Type: application/json", cwd=clone)
            status, refused = await curl(http, "wrong", "只回复两个字：通了", cwd=clone)

    for code, reply in (bare, typed):
        assert (code, reply["choices"][0]["message"]["content"]) == (200, "通了")
    assert status == 401
    assert "RELAY_API_KEY" in refused["error"]["message"]
    assert [received.path for received in relay.requests] == ["/api/v1/chat/completions"] * 2
    (transcript,) = (clone / "sessions").glob("*.jsonl")
    assert "只回复两个字：通了" in transcript.read_text(encoding="utf-8")
    assert relay.key not in (clone / "log").read_text() + transcript.read_text(encoding="utf-8")


async def test_each_failure_of_a_provider_is_one_message_and_loses_nothing(clone):
    script = in_order("ok", Failure(401, "Bad key"), Bytes(b"<html>Sign in</html>", "text/html"), "ok")
    async with ScriptedProvider(script, key=None) as provider:
        variables = naming(provider) | {
            "CLAWGATE_GATEWAY__DEBOUNCE_MS": "0",
            "CLAWGATE_PROVIDERS__DEFAULT__RETRIES": "0",
            "CLAWGATE_PROVIDERS__DOWN__BASE_URL": f"http://127.0.0.1:{free_port()}",
            "CLAWGATE_PROVIDERS__DOWN__MODELS": '{"gone": {}}',
            "CLAWGATE_PROVIDERS__DOWN__RETRIES": "0",
        }
        session = {"X-Session-Key": "notes"}
        async with serving(CLAWGATE, "serve", cwd=clone, **variables) as http:
            answer(await say(http, "First words", headers=session))
            failures = {
                "providers.default.apiKey": await say(http, "Refused words", headers=session),
                "a web page instead of JSON": await say(http, "Paged words", headers=session),
                "providers.down.baseUrl": await say(http, "Unsent words", headers=session, model="gone"),
            }
            answer(await say(http, "Last words", headers=session))

    for fix, reply in failures.items():
        assert reply.status_code == 502
        assert fix in reply.json()["error"]["message"]
    assert "Traceback" not in (clone / "log").read_text()
    assert "First words" in provider.turns[-1].text
    (transcript,) = (clone / "sessions").glob("*.jsonl")
    recorded = set(re.findall(r"(\w+) words", transcript.read_text()))
    assert recorded == {"First", "Refused", "Paged", "Unsent", "Last"}


async def test_a_missing_variable_is_one_message(clone):
    assert "the variable PROVIDER_BASE_URL is not set" in await refusal(cwd=clone)


async def test_a_port_in_use_is_one_message(clone):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in await refusal("--port", taken.getsockname()[1], cwd=clone, **KEYLESS)


async def test_a_public_address_needs_a_secret(clone):
    assert "token" in await refusal("--host", "0.0.0.0", "--port", 0, cwd=clone, **KEYLESS)


async def test_a_generated_token_is_printed_required_and_kept(clone):
    tokens = set()
    async with ScriptedProvider(key=None) as provider:
        for _ in range(2):
            command = (CLAWGATE, "serve", "--token-file", "token")
            async with serving(*command, cwd=clone, **naming(provider)) as http:
                tokens.add(token := re.search(r"token: (\S+)", (clone / "log").read_text())[1])
                assert answer(await say(http, "hello", token)) == "ok"
                assert (await say(http, "hello")).status_code == 401
    assert len(tokens) == 1
    assert stat.S_IMODE((clone / "token").stat().st_mode) == 0o600


async def test_the_forty_turns_script_keeps_every_constraint(clone):
    script = (sys.executable, ROOT / "scripts/forty-turns", "--clawgate", CLAWGATE)
    reply = "The goal stands, and the new constraint is noted. " * 25
    async with ScriptedProvider(lambda received: reply, window=8192) as provider:
        status, output = await finish(*script, cwd=clone, TMPDIR=str(clone), **naming(provider))
    assert status == 0, output
    assert len(provider.turns) == 41
    assert provider.refusals == []
    assert set(re.findall(r"C\d+", provider.turns[-1].text)) >= {f"C{n}" for n in range(1, 41)}
    assert "40 of 40 constraints were sent" in output
    assert not (clone / "sessions").exists()


async def test_the_forty_turns_script_fails_when_nothing_was_compacted(clone):
    script = (sys.executable, ROOT / "scripts/forty-turns", "--clawgate", CLAWGATE)
    async with ScriptedProvider() as provider:
        status, output = await finish(*script, cwd=clone, TMPDIR=str(clone), **naming(provider))
    assert status == 1
    assert "FAILED 0 compactions" in output
