"""The conversation in a Codex log, as Responses items, without the client's own compactions."""

import json
from collections.abc import Sequence

from msgspec import Raw

from gateway import clients
from gateway.conversation.wire import Dialect
from gateway.dialects import codec_for
from gateway.replay.rows import Row

_NEVER_SENT_AGAIN = ("compaction", "ghost_snapshot")


def wrote(rows: Sequence[Row]) -> bool:
    return any(row.get("type") in ("session_meta", "response_item") for row in rows)


def messages(rows: Sequence[Row]) -> list[Row]:
    items: list[Row] = []
    for row in rows:
        kind, payload = row.get("type"), row.get("payload", {})
        if kind == "response_item" and _is_history(row):
            items.append(payload)
        elif kind == "event_msg" and payload.get("type") == "thread_rolled_back":
            _roll_back(items, payload["num_turns"])
    return items


def _is_history(row: Row) -> bool:
    summary = "compaction_output" in row.get("metadata", {})
    return not summary and row["payload"].get("type") not in _NEVER_SENT_AGAIN


def _roll_back(items: list[Row], turns: int) -> None:
    codec = codec_for(Dialect.RESPONSES)
    while items and turns > 0:
        turns -= bool(clients.user_words(codec.decode(Raw(json.dumps(items.pop())))))
