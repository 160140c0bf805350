"""The judge is only as good as its own rules, so each is shown to bite."""

import asyncio
import json

import anthropic
import httpx
import openai
import pytest

from tests.support.provider import Answer, Call, Failure, ScriptedProvider

PATHS = {"chat": "chat/completions", "messages": "messages", "responses": "responses"}
HEADERS = {"authorization": "Bearer sk-test", "anthropic-version": "2023-06-01"}
RICH = Answer(
    "我来看看 the file. " * 4, [Call("read", {"path": "甲.py"}), Call("list")], thinking="Hmm. " * 9
)
MARK = {"type": "ephemeral"}


@pytest.fixture
async def provider():
    async with ScriptedProvider(window=2000) as provider:
        yield provider


@pytest.fixture
async def post(provider):
    async with httpx.AsyncClient(trust_env=False, headers=HEADERS) as client:

        async def post(dialect, messages, headers=None, **fields):
            body = {"model": "m", "input" if dialect == "responses" else "messages": messages, **fields}
            if dialect == "messages":
                body.setdefault("max_tokens", 100)
            url = f"{provider.url}/any/prefix/{PATHS[dialect]}"
            return await client.post(url, content=json.dumps(body), headers=headers)

        yield post


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(call_id="a", name="read"):
    return assistant([{"type": "tool_use", "id": call_id, "name": name, "input": {}}])


def result(call_id="a"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "done"}


def chat_call(call_id="a", name="read"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return assistant(None, tool_calls=[call])


def tool(call_id="a", content="done"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


HI = user("hi")
SYSTEM = {"role": "system", "content": "Be brief."}
CALL = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "done"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
FORGED = {"type": "thinking", "thinking": "x", "signature": "forged"}

BROKEN = [
    ("chat", [user("x" * 9000)], {}, "maximum context length is 2000"),
    ("chat", [HI], {"max_tokens": 1999}, "1999 in the completion"),
    ("chat", [HI, chat_call(), HI], {}, "must be followed by tool messages"),
    ("chat", [HI, chat_call()], {}, "must be followed by tool messages"),
    ("chat", [HI, tool()], {}, "must be a response"),
    ("chat", [HI, chat_call("a" * 41), tool("a" * 41)], {}, "maximum length 40"),
    ("chat", [HI, chat_call(name="n" * 65), tool()], {}, "Invalid tool name"),
    ("chat", [HI, chat_call(), tool(content=[IMAGE])], {}, "only allowed for messages with role 'user'"),
    ("chat", [HI], {"stream_options": {"include_usage": True}}, "stream_options"),
    ("chat", [user("\ud83d")], {}, "surrogates"),
    ("messages", [user("x" * 9000)], {}, "tokens > 2000 maximum"),
    ("messages", [HI], {"max_tokens": 1999}, "+ 1999 > 2000"),
    ("messages", [HI, use(), HI], {}, "without `tool_result`"),
    ("messages", [HI, use(), user([text("first"), result()])], {}, "without `tool_result`"),
    ("messages", [user([result()])], {}, "unexpected `tool_use_id`"),
    ("messages", [HI, use("a:0"), user([result("a:0")])], {}, "tool_use.id"),
    ("messages", [HI, use(), user([result()]), use(), user([result()])], {}, "must be unique"),
    ("messages", [HI, use(name="a.b"), user([result()])], {}, "tool_use.name"),
    ("messages", [user([text(" ")])], {}, "must be non-empty"),
    ("messages", [HI, assistant([]), HI], {}, "non-empty content"),
    ("messages", [SYSTEM, HI], {}, "role 'system'"),
    ("messages", [HI, SYSTEM, HI], {}, "role 'system'"),
    ("messages", [HI, assistant("Well")], {}, "prefill"),
    ("messages", [user([text("a", cache_control=MARK)] * 5)], {}, "maximum of 4"),
    (
        "messages",
        [user([text("a", cache_control=MARK), text("b", cache_control={**MARK, "ttl": "1h"})])],
        {},
        "must not come after",
    ),
    ("messages", [HI, assistant([{**FORGED, "cache_control": MARK}]), HI], {}, "thinking.cache_control"),
    ("messages", [HI, assistant([FORGED, text("a")]), HI], {}, "Invalid `signature`"),
    ("messages", [HI], {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "must be greater than"),
    ("responses", [user("x" * 9000)], {}, "exceeds the context window"),
    ("responses", [HI], {"max_output_tokens": 1999}, "exceeds the context window"),
    ("responses", [HI, CALL], {}, "No tool output found"),
    ("responses", [HI, OUTPUT], {}, "No tool call found"),
    ("responses", [HI, assistant([{"type": "input_text", "text": "a"}])], {}, "Supported values"),
    ("responses", [HI, {"type": "reasoning", "encrypted_content": "x"}, CALL, OUTPUT], {}, "be verified"),
]


@pytest.mark.parametrize(("dialect", "messages", "fields", "reason"), BROKEN)
async def test_a_broken_request_is_refused(provider, post, dialect, messages, fields, reason):
    response = await post(dialect, messages, **fields)
    assert response.status_code == 400
    assert reason in response.json()["error"]["message"]
    assert provider.refusals == [response.json()["error"]["message"]]


@pytest.mark.parametrize(
    ("dialect", "messages"),
    [
        ("chat", [SYSTEM, HI, chat_call(), tool(), user([IMAGE]), SYSTEM]),
        ("messages", [HI, SYSTEM, use(), user([result(), text("and")]), SYSTEM]),
        ("responses", [SYSTEM, HI, CALL, SYSTEM, OUTPUT]),
    ],
)
async def test_a_sound_history_passes_with_the_right_key_only(post, dialect, messages):
    assert (await post(dialect, messages)).status_code == 200
    assert (await post(dialect, messages, {"authorization": "Bearer other"})).status_code == 401


async def test_thinking_is_bound_to_what_came_before_it(provider, post):
    provider.script = lambda received: Answer("Yes.", thinking="Let me see.")
    history = [HI]
    for _ in range(3):
        history += [assistant((await post("messages", history)).json()["content"]), HI]

    def without(*steps):
        return [
            assistant(message["content"][1:]) if index in [2 * step + 1 for step in steps] else message
            for index, message in enumerate(history)
        ]

    marked = [user([text("hi", cache_control=MARK)]), *history[1:]]
    for allowed in (history, marked, without(0), without(2), without(0, 1, 2)):
        assert (await post("messages", allowed)).status_code == 200
    made_without_oldest = assistant((await post("messages", without(0))).json()["content"])
    for refused in (without(1), [user("edited"), *history[1:]], [*history, made_without_oldest, HI]):
        assert "bound to a different conversation" in (await post("messages", refused)).text
    assert "bound to a different" in (await post("messages", history, system="New rules.")).text


async def test_reasoning_stays_with_the_items_after_it(provider, post):
    provider.script = lambda received: Answer(calls=[Call("read", id="a")], thinking="Let me see.")
    reasoning, call = (await post("responses", [HI])).json()["output"]
    assert (await post("responses", [HI, reasoning, call, OUTPUT])).status_code == 200
    assert "required 'reasoning' item" in (await post("responses", [HI, call, OUTPUT])).text
    assert "required following item" in (await post("responses", [HI, reasoning, HI])).text


async def test_a_shared_prefix_is_cached_but_for_messages_only_at_marks(provider, post):
    first, marked = user("a" * 400), user([text("a" * 400, cache_control=MARK)])
    for dialect, opening in (("chat", first), ("messages", first), ("messages", marked)):
        await post(dialect, [opening])
        await post(dialect, [opening, assistant("ok"), HI])
    assert [received.usage.cache_read for received in provider.requests] == [0, 103, 0, 0, 0, 103]


@pytest.mark.parametrize("dialect", PATHS)
async def test_a_stream_can_be_cut_or_end_in_an_error(provider, post, dialect):
    provider.script = lambda received: Answer("Hello there", error=Failure(500, "Overloaded"))
    response = await post(dialect, [HI], stream=True)
    assert response.status_code == 200
    assert response.text.index("Hello there") < response.text.index("Overloaded")
    provider.script = lambda received: Answer("Hello there", cut=True)
    with pytest.raises(httpx.RemoteProtocolError):
        await post(dialect, [HI], stream=True)


async def test_a_caller_that_leaves_is_noticed(provider, post):
    provider.script = lambda received: Answer("Hello", pause=asyncio.Event())
    call = asyncio.create_task(post("chat", [user("你好")], stream=True))
    while not provider.in_flight:
        await asyncio.sleep(0.01)
    call.cancel()
    while provider.in_flight:
        await asyncio.sleep(0.01)
    [received] = provider.turns
    assert (received.disconnected, received.last_user_text, provider.peak) == (True, "你好", 1)


async def test_the_openai_sdk_reads_both_of_its_streams(provider):
    provider.script = lambda received: RICH
    http = openai.DefaultAsyncHttpxClient(trust_env=False)
    async with openai.AsyncOpenAI(base_url=provider.url, api_key="sk-test", http_client=http) as client:
        async with client.chat.completions.stream(model="m", messages=[HI]) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        async with client.responses.stream(model="m", input="hi") as stream:
            response = await stream.get_final_response()
    assert message.content == response.output_text == RICH.text
    assert message.tool_calls[0].function.arguments == response.output[2].arguments == '{"path": "甲.py"}'


async def test_the_anthropic_sdk_reads_its_stream_and_can_send_it_back(provider):
    provider.script = lambda received: RICH
    http = anthropic.DefaultAsyncHttpxClient(trust_env=False)
    async with anthropic.AsyncAnthropic(base_url=provider.url, api_key="sk-test", http_client=http) as client:
        async with client.messages.stream(model="m", max_tokens=99, messages=[HI]) as stream:
            content = (await stream.get_final_message()).content
        results = user([result(block.id) for block in content[2:]])
        await client.messages.create(model="m", max_tokens=99, messages=[HI, assistant(content), results])
    assert (content[0].thinking, content[1].text) == (RICH.thinking, RICH.text)
    assert content[2].input == {"path": "甲.py"}
    assert "甲.py" in provider.requests[1].text
