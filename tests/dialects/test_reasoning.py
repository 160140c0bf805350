"""Reasoning goes back to the provider that made it, and to no other."""

import json

import pytest

from gateway.dialects.responses import compaction
from tests.support.dialects import CROSSINGS, DIALECTS, PAIRS, Pair, calling, chunks, user
from tests.support.provider import Answer, Call

from_chat = pytest.mark.parametrize("client", ["messages", "responses"])


def rounds(pair, count=2, stream=True):
    for number in range(count):
        pair.ask(Answer("Looking.", [Call("read", id=f"c{number}")], thinking=f"Thought {number}"), stream)
        pair.answer()


@pytest.mark.parametrize(("client", "provider"), PAIRS)
@pytest.mark.parametrize("stream", [True, False])
def test_reasoning_returns_to_its_provider_in_every_later_request(client, provider, stream):
    pair = Pair(client, provider)
    rounds(pair, 3, stream)
    sent = json.dumps(pair.send())
    assert [sent.count(f"Thought {number}") for number in range(3)] == [1, 1, 1]
    assert "cgw1_" not in sent


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(("first", "second"), CROSSINGS)
def test_no_reasoning_or_carrier_reaches_a_provider_of_another_dialect(client, first, second):
    pair = Pair(client, first)
    rounds(pair)
    pair.switch(second)
    sent = json.dumps(pair.send())
    assert sent.count("Looking.") == 2
    assert "Thought" not in sent
    assert "cgw1_" not in sent


@pytest.mark.parametrize("signature", ["", None, "cgw1_", "cgw1_damaged"])
def test_thinking_that_anthropic_did_not_sign_is_left_out(signature):
    blocks = [{"type": "thinking", "thinking": "Hm", "signature": signature}, {"type": "text", "text": "Hi"}]
    pair = Pair("messages", "messages", [user("a"), {"role": "assistant", "content": blocks}, user("b")])
    assert pair.send()["messages"][1]["content"] == blocks[1:]


@pytest.mark.parametrize("client", DIALECTS)
def test_a_step_without_reasoning_gets_an_empty_field_where_one_is_demanded(client):
    pair = Pair(client, "chat", quirks={"reasoning_content": True})
    pair.ask(Answer(calls=[Call("read")]))
    pair.answer()
    assert pair.send()["messages"][1]["reasoning_content"] == ""


@from_chat
def test_a_calls_thought_signature_is_restored_to_that_call_alone(client):
    pair, extra = Pair(client, "chat"), {"google": {"thought_signature": "c2ln"}}
    pair.ask(chunks(calling("a", "{}", id="c1", extra_content=extra), calling("b", "{}", id="c2")))
    pair.answer()
    assert [call.get("extra_content") for call in pair.send()["messages"][1]["tool_calls"]] == [extra, None]


@from_chat
def test_reasoning_details_go_back_as_they_came(client):
    detail = {"type": "reasoning.text", "index": 0}
    deltas = [{"reasoning": text, "reasoning_details": [detail | {"text": text}]} for text in ("H", "m")]
    pair = Pair(client, "chat")
    pair.ask(
        chunks(*deltas, {"reasoning_details": [detail | {"signature": "s"}]}, calling("a", "{}", id="c"))
    )
    pair.answer()
    step = pair.send()["messages"][1]
    assert (step["reasoning"], step["reasoning_details"]) == (
        "Hm",
        [detail | {"text": "Hm", "signature": "s"}],
    )


@pytest.mark.parametrize("client", ["chat", "messages"])
def test_a_reasoning_item_is_sent_only_with_what_followed_it(client):
    pair = Pair(client, "responses")
    rounds(pair, 1)
    pair.send()
    assert [item["type"] for item in pair.messages[1:4]] == ["reasoning", "message", "function_call"]
    assert not any("id" in item for item in pair.messages)

    pair.ask(Answer("", thinking="Cut off while thinking", stop="length"))
    pair.history.append(user("Go on"))
    assert "Cut off" not in json.dumps(pair.send())


def test_a_client_that_drops_reasoning_can_go_on():
    pair = Pair("chat", "messages")
    rounds(pair, 1)
    del pair.history[1]["reasoning_details"]
    assert [block["type"] for block in pair.send()["messages"][1]["content"]] == ["text", "tool_use"]


@pytest.mark.parametrize("provider", DIALECTS)
def test_our_compaction_item_is_text_for_every_provider(provider):
    [item] = json.loads(compaction.reply("Never use tabs.", "m").body)["output"]
    pair = Pair("responses", provider, [item, user("Go on")])
    pair.send()
    assert pair.messages[0]["role"] == "user"
    assert "Never use tabs." in json.dumps(pair.messages[0])


@pytest.mark.parametrize(
    ("quirk", "fields", "expected"),
    [
        ("adaptive", {}, {"type": "adaptive", "display": "summarized"}),
        ("budget", {"max_tokens": 6000}, {"type": "enabled", "budget_tokens": 3000}),
        ("budget", {"max_tokens": 1000}, None),
        ("none", {}, None),
    ],
)
def test_an_effort_is_asked_in_the_models_own_way(quirk, fields, expected):
    pair = Pair(
        "chat", "messages", None, {"thinking": quirk}, reasoning_effort="high", temperature=2, **fields
    )
    assert pair.send().get("thinking") == expected
    assert pair.sent.get("temperature") == (None if expected else 1)


def test_a_budget_becomes_an_effort_for_models_that_take_one():
    asked = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    assert Pair("messages", "responses", **asked).send()["reasoning"]["effort"] == "low"
    assert (
        Pair("messages", "chat", None, {"reasoning_effort": True}, **asked).send()["reasoning_effort"]
        == "low"
    )
    assert "reasoning_effort" not in Pair("messages", "chat", **asked).send()
