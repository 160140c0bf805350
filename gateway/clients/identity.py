"""Which client sent a request, and which of its conversations the request belongs to."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import DecodeError, Struct, json

from gateway.conversation.wire import Request

_BY_HAND = re.compile(r"(curl|httpie|wget2?|xh)/", re.IGNORECASE)


class Identity(Struct, frozen=True):
    client: str
    key: str
    """The session key. A sub-agent's or side request's key extends its parent's."""
    trigger_cap: int
    """Usage must stay below this, or the client starts a compaction of its own."""
    compacting: bool
    """The request is the client's own compaction."""
    reply_headers: Mapping[str, str]


def identify(headers: Mapping[str, str], request: Request) -> Identity | None:
    """`headers` has lower-case names. The cost does not grow with the history."""
    return _claude_code(headers, request) or _codex(headers, request)


def by_hand(headers: Mapping[str, str]) -> bool:
    return _BY_HAND.match(headers.get("user-agent", "")) is not None


def _claude_code(headers: Mapping[str, str], request: Request) -> Identity | None:
    session = headers.get("x-claude-code-session-id")
    if not session:
        return None
    key = f"claude-code:{session}"
    if agent := headers.get("x-claude-code-agent-id"):
        key += f"/agent:{agent}"
    hint = headers.get("x-claude-code-request-class")
    if hint in (None, "auxiliary") and len(request.history) == 1 and not request.field("tools"):
        key += "/side:task"
    return Identity("claude-code", key, 330_000, hint == "compaction", {})


def _codex(headers: Mapping[str, str], request: Request) -> Identity | None:
    thread = headers.get("thread-id")
    if not thread:
        return None
    parent = headers.get("x-codex-parent-thread-id")
    key = f"codex:{parent}/agent:{thread}" if parent else f"codex:{thread}"
    compacting = _object(headers.get("x-codex-turn-metadata", "")).get("request_kind") == "compaction"
    return Identity("codex", key, 220_000, compacting, {"x-reasoning-included": "true"})


def _object(text: str) -> dict[str, Any]:
    try:
        return json.decode(text, type=dict[str, Any])
    except DecodeError:
        return {}
