"""The official SDKs against a running gateway, in every pair of client and provider dialect."""

import json
import os
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import anthropic
import openai
import pytest

from gateway.providers.local import serve
from gateway.settings.schema import ProviderSettings
from tests.support.dialects import DIALECTS, PAIRS, Pair, results, tool, user
from tests.support.gateway import running_gateway
from tests.support.provider import Answer, Bytes, Call, Failure, ScriptedProvider, in_order
from tests.support.upstream import TYPES

pairs = pytest.mark.parametrize(("client", "speaks"), PAIRS)
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "plain"])


@dataclass
class Heard:
    """`calls` holds each one's id, name and arguments. `kept` is what the SDK's user appends to a history."""

    text: str
    calls: list
    input_tokens: int
    kept: list


async def chat(sdk, history, stream, cap, **fields):
    fields |= {"model": "test-model", "messages": history, "max_tokens": cap}
    if stream:
        async with sdk.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
            try:
                reply = await events.get_final_completion()
            except openai.LengthFinishReasonError as capped:
                reply = capped.completion
    else:
        reply = await sdk.chat.completions.create(**fields)
    message = reply.choices[0].message
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return Heard(message.content or "", calls, reply.usage.prompt_tokens, [message])


async def messages(sdk, history, stream, cap, **fields):
    fields |= {"model": "test-model", "messages": history, "max_tokens": cap}
    if stream:
        async with sdk.messages.stream(**fields) as events:
            reply = await events.get_final_message()
    else:
        reply = await sdk.messages.create(**fields)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
    usage = reply.usage
    tokens = (
        usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    )
    return Heard(text, calls, tokens, [{"role": "assistant", "content": reply.content}])


async def responses(sdk, history, stream, cap, **fields):
    fields |= {"model": "test-model", "input": history, "max_output_tokens": cap}
    if stream:
        async with sdk.responses.stream(**fields) as events:
            last = [event async for event in events][-1]
            capped = last.type == "response.incomplete"
            reply = last.response if capped else await events.get_final_response()
    else:
        reply = await sdk.responses.create(**fields)
    calls = [(i.call_id, i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"]
    return Heard(reply.output_text, calls, reply.usage.input_tokens, reply.output)


@pytest.fixture(autouse=True)
def no_client_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)


@asynccontextmanager
async def connected(tmp_path, provider, client, speaks):
    """Gives a function that sends a history through the client's SDK."""
    library, path = (anthropic, "") if client == "messages" else (openai, "/v1")
    kind = anthropic.AsyncAnthropic if client == "messages" else openai.AsyncOpenAI
    send = {"chat": chat, "messages": messages, "responses": responses}[client]
    async with running_gateway(tmp_path, provider, providers={"default": {"type": TYPES[speaks]}}) as gateway:
        http = library.DefaultAsyncHttpxClient(trust_env=False, verify=False)
        async with kind(
            base_url=gateway.url + path, api_key=gateway.key, max_retries=0, http_client=http
        ) as sdk:
            yield lambda history, stream, cap=500, **fields: send(sdk, history, stream, cap, **fields)


@pairs
@both_ways
async def test_tool_rounds_with_reasoning(tmp_path, client, speaks, stream):
    both = [Call("read", {"path": "a"}), Call("read", {"path": "中"})]
    script = in_order(
        Answer("Looking.", both, "First thought", piece=5),
        Answer("", [Call("read", {"path": "b"}, id="call_0")], "Second thought"),
        "All read.",
    )
    async with ScriptedProvider(script) as provider, connected(tmp_path, provider, client, speaks) as ask:
        history, seen = [user("Read them")], []
        for _ in range(3):
            heard = await ask(history, stream, tools=[tool(client, strict=True)])
            seen.append((heard.text, [call[1:] for call in heard.calls]))
            history += [*heard.kept, *results(client, [call[0] for call in heard.calls], "contents")]

    assert provider.refusals == []
    assert seen == [
        ("Looking.", [("read", {"path": "a"}), ("read", {"path": "中"})]),
        ("", [("read", {"path": "b"})]),
        ("All read.", []),
    ]
    last = provider.turns[-1]
    assert (last.dialect, heard.input_tokens) == (speaks, last.usage.input)
    assert [last.text.count(text) for text in ("First thought", "Second thought", "contents")] == [1, 1, 3]


@pairs
async def test_failures_are_the_sdks_own_errors(tmp_path, client, speaks):
    library = anthropic if client == "messages" else openai
    script = in_order(Failure(400, "No such colour."), Answer("Half an answer", cut=True, piece=4))
    async with ScriptedProvider(script) as provider, connected(tmp_path, provider, client, speaks) as ask:
        with pytest.raises(library.BadRequestError, match="No such colour"):
            await ask([user("First")], stream=True)
        with pytest.raises(RuntimeError if client == "responses" else library.APIError):
            await ask([user("Second")], stream=True)


async def test_the_sdk_follows_a_stream_whose_provider_numbers_nothing(tmp_path):
    def unnumbered(received):
        pair = Pair("responses", "responses")
        pair.send()
        stream = pair.forms(Answer("Looking.", [Call("read")], "Hm", piece=3))[1]
        return Bytes(re.sub(rb'"(output_index|content_index|sequence_number)": \d+, ', b"", stream))

    async with ScriptedProvider(unnumbered) as provider:
        async with connected(tmp_path, provider, "responses", "responses") as ask:
            heard = await ask([user("Read it")], stream=True)
        assert (heard.text, len(heard.calls)) == ("Looking.", 1)


@pytest.mark.model
@pytest.mark.timeout(900)
async def test_every_pair_talks_to_llama_cpp(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    local = ProviderSettings.model_validate(
        {"type": "local", "modelId": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    )
    async with serve(local) as served:
        llama = SimpleNamespace(url=served.base_url, key=served.api_key.get_secret_value(), window=8192)
        for speaks in DIALECTS:
            for client in DIALECTS:
                async with connected(tmp_path / client / speaks, llama, client, speaks) as ask:
                    await converse(ask, f"{client} on {speaks}")


async def converse(ask, pair):
    greedy = {"cap": 16, "extra_body": {"temperature": 0}}
    history = [user("What is the capital of France?")]
    first = await ask(history, stream=False, **greedy)
    second = await ask([*history, *first.kept, user("What is the capital of Italy?")], stream=True, **greedy)
    assert "Paris" in first.text, pair
    assert "Rome" in second.text, pair
    assert 0 < first.input_tokens < second.input_tokens, pair
