"""Bodies, framing, errors and keep-alives in each dialect."""

import json

import pytest

from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.messages import Text, ToolResult
from gateway.conversation.wire import Dialect, Frame
from gateway.dialects import codec_for
from gateway.dialects.codec import Phase, UpstreamError
from gateway.dialects.sse import FrameReader
from tests.support.dialects import DIALECTS, PAIRS, Pair, frames_of, user
from tests.support.provider import Answer, Call
from tests.support.provider.dialect import sse

each_codec = pytest.mark.parametrize("codec", list(map(codec_for, Dialect)), ids=DIALECTS)


@pytest.mark.parametrize(("client", "provider"), PAIRS)
def test_unicode_line_separators_are_ordinary_text(client, provider):
    pair, text = Pair(client, provider), "a\u2028b\u2029c\x85d"
    pair.ask(text)
    assert pair.text == text


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_survive_any_newline_and_one_byte_at_a_time(newline):
    stream = "\ufeffevent:a\ndata:中\ndata: 文\n\n: comment\n\ndata: end".encode().replace(b"\n", newline)
    frames = frames_of(*(bytes([byte]) for byte in stream))
    assert frames == [Frame("中\n文".encode(), "a"), Frame(b"end")]


def test_an_endless_event_is_refused():
    with pytest.raises(UpstreamError, match="larger than 10"):
        FrameReader(limit=10).feed(b"data: 0123456789")


@pytest.mark.parametrize(("client", "provider"), PAIRS)
def test_half_an_emoji_becomes_a_replacement_character(client, provider):
    sent = Pair(client, provider, [user("cut \ud83d, whole 😀, spelled \\ud83d")]).send()
    assert "cut \ufffd, whole 😀, spelled \\\\ud83d" in json.dumps(sent, ensure_ascii=False)


@each_codec
@pytest.mark.parametrize(
    ("body", "advice"),
    [(b"{", "not valid JSON"), (b"[]", "JSON object"), (b"{}", "is missing"), (b'{"a": "\xff"}', "UTF-8")],
)
def test_a_bad_body_is_explained(codec, body, advice):
    with pytest.raises(GatewayError, match=advice):
        codec.parse(body)


@pytest.mark.parametrize("client", ["chat", "messages"])
def test_a_stream_that_fails_early_has_shown_no_content(client):
    pair = Pair(client, "responses")
    pair.send(stream=True)
    translator, assembler = pair.translation.stream(0), codec_for(pair.client).assembler()
    failure = pair.rules.error_event(pair.rules.error(400, "Too long", "context_length_exceeded"))
    created, failed = frames_of(sse({"type": "response.created", "response": {"id": "r"}}), failure)
    assert {assembler.feed(frame) for frame in translator.feed(created)} == {Phase.OPENING}
    with pytest.raises(UpstreamError) as caught:
        translator.feed(failed)
    assert b"context_length_exceeded" in caught.value.body


@each_codec
def test_overflow_has_the_shape_that_makes_each_client_stop_resending(codec):
    status, body = codec.error(GatewayError(Fault.OVERFLOW, "Shorten it.", window=100, tokens=120))
    error = json.loads(body)["error"]
    assert (status, error["type"]) == (400, "invalid_request_error")
    if codec.dialect is Dialect.MESSAGES:
        assert error["message"].startswith("prompt is too long: 120 tokens > 100 maximum")
    else:
        assert error["code"] == "context_length_exceeded"


def test_keep_alives_are_real_events_for_codex_and_claude_code():
    pair = Pair("responses", "chat", store=False)
    presenter = codec_for(pair.client).presenter(pair.request(stream=True))
    said = codec_for(pair.client).replay(codec_for(pair.client).say("Hi", "m"))
    frames = frames_of(presenter.keep_alive(), presenter.keep_alive(), *map(presenter.show, said))
    kinds = [frame.event for frame in frames]
    assert kinds[:3] == ["response.created", "response.in_progress", "response.in_progress"]
    assert kinds.count("response.created") == 1
    assert len({event["response"]["id"] for f in frames if "response" in (event := json.loads(f.data))}) == 1

    [ping] = frames_of(codec_for(Dialect.MESSAGES).presenter(pair.request()).keep_alive())
    assert ping.event == "ping"


@each_codec
def test_a_failure_in_mid_stream_is_the_dialects_error(codec):
    presenter = codec.presenter(Pair(codec.dialect, "chat").request(stream=True))
    shown = b"".join(map(presenter.show, list(codec.replay(codec.say("Hi", "m")))[:1]))
    assembler = codec.assembler()
    *before, last = frames_of(shown, presenter.fail(GatewayError(Fault.PROVIDER, "It broke.")))
    for frame in before:
        assembler.feed(frame)
    with pytest.raises(UpstreamError) as caught:
        assembler.feed(last)
    assert b"It broke." in caught.value.body


def test_a_server_tools_input_is_rebuilt_from_its_deltas():
    block = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    deltas = [{"type": "input_json_delta", "partial_json": text} for text in ('{"query"', ': "owls"}')]
    events = [
        {"type": "message_start", "message": {"id": "m", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_stop"},
    ]
    pair = Pair("messages", "messages")
    pair.ask(b"".join(map(sse, events)))
    assert pair.body["content"] == [block | {"input": {"query": "owls"}}]


@each_codec
def test_a_history_stays_valid_when_results_are_edited_and_reasoning_removed(codec):
    def shorten(block):
        return ToolResult(block.call_id, (Text("short"),)) if isinstance(block, ToolResult) else block

    pair = Pair(codec.dialect, codec.dialect)
    pair.ask(Answer("Looking.", [Call("read")], thinking="Hm"))
    pair.answer("bulky")
    unsealed = [new for native in pair.request().history if (new := codec.unseal(native))]
    pair.history = [json.loads(bytes(codec.edit(native, shorten))) for native in unsealed]
    sent = json.dumps(pair.send())
    assert ("short" in sent, "bulky" in sent, "Hm" in sent) == (True, False, codec.dialect is Dialect.CHAT)


def test_a_thinking_budget_is_lowered_with_the_cap():
    request = Pair("messages", "messages", thinking={"type": "enabled", "budget_tokens": 3999}).request()
    lowered = codec_for(Dialect.MESSAGES).capped(request, 3000)
    assert (lowered.field("max_tokens"), lowered.field("thinking")["budget_tokens"]) == (3000, 1500)
