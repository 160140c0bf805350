"""Streams as providers really send them, and as clients need them."""

import json

import pytest

from gateway.conversation.messages import Reasoning, Text, ToolCall
from gateway.conversation.wire import Usage
from gateway.dialects.codec import UpstreamError
from tests.support.dialects import CROSSINGS, ESTIMATE, PAIRS, Pair, calling, chunks, frames_of, tool
from tests.support.provider import Answer, Call
from tests.support.provider.dialect import sse

from_chat = pytest.mark.parametrize("client", ["messages", "responses"])
from_responses = pytest.mark.parametrize("client", ["chat", "messages"])


def made(pair):
    return [(call.name, json.loads(call.arguments)) for call in pair.calls]


def response_events(*events, output=()):
    ending = ("completed", {"response": {"id": "r", "output": list(output)}})
    return b"".join(sse({"type": f"response.{kind}", **fields}) for kind, fields in (*events, ending))


@from_chat
def test_the_chunk_that_opens_a_call_also_gives_its_arguments(client):
    pair = Pair(client, "chat")
    pair.ask(chunks(calling("read", '{"path": "a"}', id="c1", index=0)))
    assert made(pair) == [("read", {"path": "a"})]


@pytest.mark.parametrize("client", ["chat", "messages", "responses"])
@pytest.mark.parametrize("numbering", [{}, {"index": 0}], ids=["no index", "all zero"])
def test_a_new_id_starts_a_new_call_whatever_its_index(client, numbering):
    pair = Pair(client, "chat")
    first, second = calling("a", '{"n":1}', id="c1", **numbering), calling("b", '{"n"', id="c2", **numbering)
    pair.ask(chunks(first, second, calling(None, ":2}", **numbering)))
    assert made(pair) == [("a", {"n": 1}), ("b", {"n": 2})]


@pytest.mark.parametrize("provider", ["messages", "responses"])
def test_calls_are_numbered_from_zero_among_themselves(provider):
    pair = Pair("chat", provider)
    pair.ask(Answer("Looking.", [Call("a"), Call("b")], thinking="Hm."))
    deltas = [choice["delta"] for event in pair.events for choice in event["choices"]]
    assert [call["index"] for delta in deltas for call in delta.get("tool_calls", ()) if "id" in call] == [
        0,
        1,
    ]


@from_chat
def test_interleaved_calls_arrive_one_after_the_other(client):
    pair = Pair(client, "chat")
    openings = calling("a", '{"n":{}', id="c1", index=0), calling("b", '{"n"', id="c2", index=1)
    pair.ask(chunks(*openings, calling(None, ":2}", index=1), calling(None, "}", index=0)))
    assert made(pair) == [("a", {"n": {}}), ("b", {"n": 2})]
    places = [e.get("index", e.get("output_index")) for e in pair.events if {"index", "output_index"} & {*e}]
    assert places == sorted(places)


@from_chat
def test_a_call_may_be_named_after_its_id_and_take_no_arguments(client):
    pair = Pair(client, "chat")
    pair.ask(chunks(calling(id="c1", index=0), calling("list", index=0)))
    assert made(pair) == [("list", {})]


def test_arguments_are_passed_on_before_the_call_is_whole():
    pair = Pair("messages", "chat")
    pair.send(stream=True)
    opening = frames_of(chunks(calling("write", '{"text": "long', id="c1", index=0)))[0]
    last = pair.translation.stream(0).feed(opening)[-1]
    assert json.loads(last.data)["delta"]["partial_json"] == '{"text": "long'


@from_chat
def test_text_after_a_call_gets_a_block_of_its_own(client):
    pair = Pair(client, "chat")
    pair.ask(chunks({"content": "Before"}, calling("read", "{}", id="c1", index=0), {"content": "After"}))
    assert [type(block) for block in pair.blocks] == [Text, ToolCall, Text]


@from_chat
def test_late_reasoning_does_not_split_the_answer(client):
    pair = Pair(client, "chat")
    deltas = [{"reasoning_content": "a"}, {"content": "One "}, {"reasoning_content": "b"}, {"content": "two"}]
    pair.ask(chunks(*deltas))
    assert pair.blocks == [Reasoning("a"), Text("One two")]

    pair = Pair(client, "chat")
    pair.ask(chunks(*deltas, calling("read", "{}", id="c1", index=0)))
    pair.answer()
    step = pair.send()["messages"][1]
    assert (step["reasoning_content"], step["content"]) == ("ab", "One two")


@from_chat
def test_a_reply_of_only_calls_has_no_blank_text_block(client):
    pair = Pair(client, "chat")
    pair.ask(chunks({"content": ""}, {"content": "\n\n"}, calling("read", "{}", id="c1", index=0)))
    assert [type(block) for block in pair.blocks] == [ToolCall]


@pytest.mark.parametrize(("finish", "expected"), [("stop", "tool_use"), ("length", "max_tokens")])
def test_calls_mean_tool_use_unless_the_cap_cut_them(finish, expected):
    pair = Pair("messages", "chat")
    pair.ask(chunks({"content": "Now."}, calling("read", "{}", id="c1", index=0), finish=finish))
    assert pair.body["stop_reason"] == expected


def test_cut_arguments_are_never_completed():
    pair = Pair("responses", "chat", tools=[{"type": "custom", "name": "sh"}])
    pair.ask(chunks(calling("sh", '{"input": "rm -r /tmp/x', id="c1", index=0), finish="length"))
    assert (pair.body["status"], pair.calls[0].arguments) == ("incomplete", '{"input": "rm -r /tmp/x')


@pytest.mark.parametrize(("client", "provider"), CROSSINGS)
@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_stop_reasons_cross_over(client, provider, stop):
    assert Pair(client, provider).ask(Answer("Well", stop=stop)).stop == stop


@pytest.mark.parametrize(("client", "provider"), CROSSINGS)
def test_a_session_goes_on_after_an_empty_reply(client, provider):
    pair = Pair(client, provider)
    assert (pair.ask("").stop, pair.text) == ("end", "")
    pair.history.append({"role": "user", "content": "Again"})
    assert "Again" in json.dumps(pair.send())


@pytest.mark.parametrize("piece", [1, 3, 100])
def test_stop_sequences_hold_on_a_provider_that_has_none(piece):
    pair = Pair("messages", "responses", stop_sequences=["</a>", "STOP"], tools=[tool("messages")])
    reply = pair.ask(Answer("one </b> two</a> three", [Call("read")], piece=piece))
    assert (pair.blocks, reply.stop) == ([Text("one </b> two")], "end")


@from_responses
def test_items_that_were_never_streamed_are_taken_whole(client):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    call = {"type": "function_call", "call_id": "c1", "name": "read", "arguments": '{"n":1}'}
    done = [("output_item.done", {"output_index": n, "item": item}) for n, item in enumerate([message, call])]
    for stream in (response_events(*done), response_events(output=[message, call])):
        pair = Pair(client, "responses")
        assert pair.ask(stream).stop == "tool_calls"
        assert (pair.text, made(pair)) == ("Hi", [("read", {"n": 1})])


@from_responses
def test_items_without_numbers_that_all_end_last_keep_their_order(client):
    thought = {"type": "reasoning", "id": "rs", "summary": [], "content": [{"text": "Hm"}]}
    message = {"id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    call = {"type": "function_call", "id": "fc", "call_id": "c1", "name": "read", "arguments": "{}"}
    steps = [(thought, "reasoning_text", "Hm"), (message, "output_text", "Hi")]
    events = []
    for item, kind, text in [*steps, (call, "function_call_arguments", "{}")]:
        events += [
            ("output_item.added", {"item": item}),
            (f"{kind}.delta", {"item_id": item["id"], "delta": text}),
        ]
    pair = Pair(client, "responses")
    pair.ask(response_events(*events, *(("output_item.done", {"item": i}) for i in (thought, message, call))))
    assert (pair.blocks[:-1], made(pair)) == ([Reasoning("Hm"), Text("Hi")], [("read", {})])


def test_cached_tokens_are_not_counted_twice():
    pair = Pair("messages", "chat")
    details = {"cached_tokens": 600, "cache_write_tokens": 300}
    pair.ask(chunks(usage={"prompt_tokens": 1000, "completion_tokens": 5, "prompt_tokens_details": details}))
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    assert [pair.body["usage"][name] for name in names] == [100, 600, 300]


def test_cache_misses_are_plain_input():
    pair = Pair("messages", "chat")
    usage = {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 400}
    assert pair.ask(chunks(usage=usage)).usage == Usage(1000, cache_read=600)
    assert pair.body["usage"]["input_tokens"] == 400


@pytest.mark.parametrize(("client", "provider"), PAIRS)
def test_usage_is_asked_for_and_read_to_the_last_chunk(client, provider):
    pair = Pair(client, provider)
    assert pair.ask().usage == Usage(1000, 30, cache_read=600)
    assert pair.sent.get("stream_options") == ({"include_usage": True} if provider == "chat" else None)


def test_a_stream_opens_with_our_estimate_and_ends_with_the_true_count():
    pair = Pair("messages", "chat")
    pair.ask()
    assert pair.events[0]["message"]["usage"]["input_tokens"] == ESTIMATE
    assert pair.events[-2]["usage"]["input_tokens"] == 400
    assert Pair("messages", "chat").ask(chunks({"content": "No usage"})).usage.input == ESTIMATE


@pytest.mark.parametrize(("client", "provider"), PAIRS)
def test_a_stream_that_stops_short_is_never_a_success(client, provider):
    pair = Pair(client, provider)
    pair.send(stream=True)
    events = pair.forms(Answer("A long answer", piece=4))[1].split(b"\n\n")[:-1]
    closing = 3 if provider == "chat" else 1
    for kept in range(len(events) - closing + 1):
        with pytest.raises(UpstreamError, match="before the reply was finished"):
            pair.streamed(b"\n\n".join(events[:kept]))


@pytest.mark.parametrize(("client", "provider"), PAIRS)
def test_an_error_inside_a_stream_is_raised_with_its_body(client, provider):
    pair = Pair(client, provider)
    with pytest.raises(UpstreamError) as caught:
        pair.ask(pair.rules.error_event(pair.rules.error(400, "Too long", "context_length_exceeded")))
    assert b"Too long" in caught.value.body


@from_chat
@pytest.mark.parametrize("delta", [{"content": 7}, {"tool_calls": "x"}, {"tool_calls": [{"function": 1}]}])
def test_a_malformed_delta_is_the_providers_fault(client, delta):
    with pytest.raises(UpstreamError):
        Pair(client, "chat").ask(chunks(delta))
