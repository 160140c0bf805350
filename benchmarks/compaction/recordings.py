"""Recorded conversations, and the requests that a client sent to make them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec import Raw, Struct, json

from benchmarks.compaction.chat import Message


class _File(Struct):
    messages: list[Message]


@dataclass(frozen=True)
class Recording:
    name: str
    messages: Sequence[Message]

    @classmethod
    def read(cls, path: Path) -> "Recording":
        return cls(path.stem, json.decode(path.read_bytes(), type=_File).messages)

    @classmethod
    def end_to_end(cls, recordings: Sequence["Recording"]) -> "Recording":
        return cls("end-to-end", [message for each in recordings for message in each.messages])

    @cached_property
    def natives(self) -> list[bytes]:
        return [json.encode(message) for message in self.messages]

    @cached_property
    def replies(self) -> list[int]:
        """Where the model spoke. Each of these messages answers a request that held all before it."""
        return [at for at, message in enumerate(self.messages) if at and message.role == "assistant"]

    @cached_property
    def tools(self) -> list[dict[str, object]]:
        """A recording has no schemas, so each tool that it calls is declared by name alone."""
        names = sorted({call.function.name for message in self.messages for call in message.tool_calls})
        return [
            {"type": "function", "function": {"name": n, "parameters": {"type": "object"}}} for n in names
        ]

    def request(self, history: Sequence[bytes]) -> bytes:
        return json.encode({"model": self.name, "messages": list(map(Raw, history)), "tools": self.tools})
