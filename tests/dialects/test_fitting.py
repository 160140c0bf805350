"""A request in the provider's own dialect changes only where a quirk or the cache demands it."""

import json

import pytest

from gateway.dialects.translation import adapt
from tests.support.dialects import DIALECTS, Pair, tool, user
from tests.support.provider import Answer, Call

ATTRIBUTION = {"type": "text", "text": "x-anthropic-billing-header: cc_version=1.2.3;"}


def marked(text, **mark):
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral", **mark}}


def marks(value):
    if isinstance(value, list):
        return [mark for item in value for mark in marks(item)]
    if not isinstance(value, dict):
        return []
    return marks(list(value.values())) + ([value["cache_control"]] if "cache_control" in value else [])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_unknown_fields_and_blocks_pass_byte_for_byte(dialect):
    novel = user([{"type": "hologram", "z": 1.50, "a": "cgw1_ is only text here"}, marked("Hi")])
    pair = Pair(dialect, dialect, [novel], novelty={"b": 1}, temperature=0.5)
    request = pair.request()
    assert adapt(request, pair.quirks, pair.memo) == request


@pytest.mark.parametrize(
    ("provider", "quirks", "kept"),
    [
        ("messages", {}, True),
        ("messages", {"attribution": False}, False),
        ("chat", {}, False),
        ("responses", {}, False),
    ],
)
def test_the_attribution_line_goes_only_to_claude(provider, quirks, kept):
    sent = Pair("messages", provider, None, quirks, system=[ATTRIBUTION, marked("Be kind")]).send()
    assert "Be kind" in json.dumps(sent)
    assert sent["system"][0] == ATTRIBUTION if kept else "billing" not in json.dumps(sent)


@pytest.mark.parametrize("client", DIALECTS)
def test_marks_are_placed_so_that_a_wide_step_still_reads_the_cache(client):
    pair, read = Pair(client, "messages", tools=[tool(client)]), []
    for _ in range(3):
        pair.ask(Answer(calls=[Call("read")] * 15))
        parts = pair.rules.parts(pair.sent)
        read.append((pair.rules.cache(pair.sent, parts, range(len(parts) + 1))[0], len(parts)))
        pair.answer()
    assert read == [(0, 2), (2, 32), (32, 62)]


def test_a_client_that_sets_marks_gets_no_more():
    assert len(marks(Pair("messages", "messages", system=[marked("Be kind")]).send())) == 1
    assert len(marks(Pair("messages", "messages", cache_control={"type": "ephemeral"}).send())) == 1


def test_marks_are_brought_within_the_limits_of_count_and_order():
    blocks = [*map(marked, "abc"), marked("d", ttl="1h"), marked("e")]
    sent = Pair("messages", "messages", [user(blocks)], system=[marked("Be kind")]).send()
    assert [mark.get("ttl") for mark in marks(sent)] == ["1h", "1h", "1h", None]


def test_marks_over_chat_inherit_the_clients_lifetime():
    pair = Pair("messages", "chat", None, {"cache_marks": True}, system=[marked("Be kind", ttl="1h")])
    assert marks(pair.send()) == [{"type": "ephemeral", "ttl": "1h"}] * 2
    assert marks(Pair("messages", "chat", system=[marked("Be kind")]).send()) == []


@pytest.mark.parametrize("provider", ["chat", "responses"])
def test_a_breakpoint_stands_before_the_newest_message_under_a_stable_key(provider):
    quirks = {"cache_breakpoints": True, "cache_key": True}
    pair = Pair("messages", provider, None, quirks, metadata={"user_id": "someone"})
    pair.ask(Answer(calls=[Call("read")]))
    key = pair.sent["prompt_cache_key"]
    pair.answer()
    pair.history.append(user("A side question"))
    assert pair.send()["prompt_cache_key"] == key != "someone"
    assert ["prompt_cache_breakpoint" in json.dumps(m) for m in pair.messages] == [True, False, True, False]


def test_a_strict_template_gets_one_system_message_and_alternating_roles():
    system = [{"role": "developer", "content": "A"}, {"role": "system", "content": "B"}]
    pair = Pair("chat", "chat", [*system, user("C"), user("D")], {"system_role": "user", "merge_roles": True})
    assert pair.send()["messages"] == [{"role": "system", "content": "A\n\nB"}, user("C\n\nD")]


def test_fields_that_a_model_refuses_are_renamed_or_dropped():
    quirks = {"cap_field": "max_completion_tokens", "sampling": False, "reasoning_effort": False}
    sent = Pair("chat", "chat", None, quirks, max_tokens=9, temperature=1, reasoning_effort="low").send()
    assert sent == {"model": "m", "messages": [user("Hello")], "max_completion_tokens": 9}


def test_adaptive_thinking_becomes_a_budget_for_an_older_model():
    asked = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    sent = Pair("messages", "messages", None, {"thinking": "budget"}, **asked).send()
    assert (sent["thinking"], "output_config" in sent) == ({"type": "enabled", "budget_tokens": 2000}, False)
