"""What the last request of a recording ought to hold, worked out from the recording alone."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.compaction.chat import Message

_LONGEST_MESSAGE = 2000
_BY_THE_CLIENT = re.compile(r"<[a-z_-]+>|Caveat: The messages below|\[Request interrupted")
_WRITERS = ("write", "edit", "multiedit")
_REFUSED = re.compile(r"<tool_use_error>|Error|Could not|No changes made|The user doesn't want")


class Kept(NamedTuple):
    total: int
    lost: Sequence[str]


def user_messages(history: Sequence[Message]) -> list[str]:
    texts = (message.text.strip() for message in history if message.role == "user")
    return [text for text in texts if 0 < len(text) <= _LONGEST_MESSAGE and not _BY_THE_CLIENT.match(text)]


def changed_files(history: Sequence[Message]) -> list[str]:
    results = {message.tool_call_id: message.text for message in history}
    paths = (
        call.arguments.get("file_path") or call.arguments["path"]
        for message in history
        for call in message.tool_calls
        if call.function.name.lower() in _WRITERS and not _REFUSED.match(results[call.id])
    )
    return list(dict.fromkeys(paths))


def open_todos(history: Sequence[Message]) -> list[str]:
    lists = [c.arguments["todos"] for m in history for c in m.tool_calls if c.function.name == "TodoWrite"]
    return [todo["content"] for todos in lists[-1:] for todo in todos if todo["status"] != "completed"]


def said(texts: Sequence[str], request: Sequence[Message]) -> Kept:
    """A text counts if it stands whole in the user's role. One that was typed again is one text."""
    heard, distinct = "\n".join(m.text for m in request if m.role == "user"), list(dict.fromkeys(texts))
    lost = [t for t in distinct if not re.search(rf"(?<![\w/]){re.escape(t)}(?![\w/])", heard, re.ASCII)]
    return Kept(len(distinct), lost)


def mentioned(texts: Sequence[str], request: Sequence[Message]) -> Kept:
    """A text counts wherever it stands, even in a tool's output."""
    everything = "\n".join(part for message in request for part in _parts(message))
    return Kept(len(texts), [text for text in texts if text not in everything])


def _parts(message: Message) -> Iterator[str]:
    yield message.text
    yield from (call.function.arguments for call in message.tool_calls)
