import json

import pytest

from gateway.clients import by_hand, identify, is_child
from gateway.conversation.wire import Dialect
from gateway.dialects import codec_for

CLAUDE = {"x-claude-code-session-id": "s1"}
HINT = "x-claude-code-request-class"
TOOLS = [{"name": "Read", "input_schema": {"type": "object"}}]
SEARCH = [{"type": "web_search_20250305", "name": "web_search"}]


def request(*texts, dialect=Dialect.MESSAGES, **fields):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    body = {"model": "m", "input" if dialect is Dialect.RESPONSES else "messages": turns, **fields}
    return codec_for(dialect).parse(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("headers", "key"),
    [
        (CLAUDE, "claude-code:s1"),
        (CLAUDE | {"x-claude-code-agent-id": "a"}, "claude-code:s1/agent:a"),
        ({"thread-id": "t", "session-id": "s"}, "codex:t"),
        ({"thread-id": "t", "x-codex-parent-thread-id": "p"}, "codex:p/agent:t"),
        ({"session_id": "old", "originator": "codex_exec"}, "codex:old"),
        ({"thread-id": "t", "x-codex-turn-metadata": "[not json"}, "codex:t"),
    ],
)
def test_headers_name_the_conversation(headers, key):
    assert identify(headers, request("hi", tools=TOOLS)).key == key


@pytest.mark.parametrize("user", ['{"device_id":"d","session_id":"s1"}', "user_ab12_account__session_s1"])
def test_claude_code_is_known_without_its_header(user):
    assert identify({}, request("hi", tools=TOOLS, metadata={"user_id": user})).key == "claude-code:s1"


@pytest.mark.parametrize("metadata", [None, "text", {"user_id": 7}, {"user_id": "my_session_1"}])
def test_other_callers_have_no_identity(metadata):
    assert identify({"session_id": "mine"}, request("hi", metadata=metadata)) is None


@pytest.mark.parametrize("hint", [{}, {HINT: "auxiliary"}])
def test_each_side_request_has_a_child_key_that_a_retry_shares(hint):
    sides = [request("title"), request("cats", tools=SEARCH), request("dogs", tools=SEARCH), request("title")]
    keys = [identify(CLAUDE | hint, side).key for side in sides]
    assert all(key.startswith("claude-code:s1/side:") for key in keys)
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        ({HINT: "auxiliary"}, request("task", "reply", "by the way?", tools=TOOLS)),
        ({HINT: "main"}, request("a first turn with tools turned off")),
        ({}, request("task", "reply", "a later turn with tools turned off")),
    ],
)
def test_whatever_carries_the_conversation_stays_in_its_session(hint, sent):
    assert identify(CLAUDE | hint, sent).key == "claude-code:s1"


@pytest.mark.parametrize(
    ("headers", "last", "compacting"),
    [
        (CLAUDE | {HINT: "compaction"}, "Reworded.", True),
        (CLAUDE, "CRITICAL: Respond with TEXT ONLY. And so on.", True),
        (CLAUDE, "Please summarise.", False),
        ({"thread-id": "t", "x-codex-turn-metadata": '{"request_kind":"compaction"}'}, "Reworded.", True),
        ({"thread-id": "t"}, "You are performing a CONTEXT CHECKPOINT COMPACTION.", True),
        ({"thread-id": "t", "x-codex-turn-metadata": '{"request_kind":"turn"}'}, "Go on.", False),
    ],
)
def test_a_clients_own_compaction_is_recognised(headers, last, compacting):
    assert identify(headers, request("task", "reply", last)).compacting is compacting


def test_only_sub_agents_and_side_requests_have_child_keys():
    children = ["codex:p/agent:t", "claude-code:s/side:1f", "mine/claude-code:s/agent:a"]
    assert list(filter(is_child, [*children, "codex:t", "team/agent:7", "team/agent:7/codex:t"])) == children


def test_codex_is_told_that_usage_includes_its_reasoning():
    identity = identify({"thread-id": "t"}, request("hi", dialect=Dialect.RESPONSES))
    assert identity.reply_headers == {"x-reasoning-included": "true"}


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("curl/8.5.0", True),
        ("HTTPie/3.2", True),
        ("Wget/1.21", True),
        ("PycURL/7 libcurl/8", False),
        ("", False),
    ],
)
def test_command_line_tools_count_as_by_hand(agent, expected):
    assert by_hand({"user-agent": agent}) is expected
