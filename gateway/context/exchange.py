"""One request's place in its transcript, and the writing of both halves of its turn."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Raw
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from gateway.context import history
from gateway.context.history import History, News
from gateway.context.items import Item, Reader
from gateway.conversation.errors import GatewayError
from gateway.conversation.wire import Reply, Request
from gateway.threads import offload
from gateway.transcripts.entries import Entry, ErrorEntry, MessageEntry, PreambleEntry, Turn
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript


@dataclass
class Exchange:
    """`leaf` is the newest recorded message of the request's history."""

    transcript: Transcript
    request: Request
    system: Sequence[Item]
    history: History
    leaf: Node | None = None
    trigger_cap: int | None = None

    async def record_request(self, news: News) -> list[Node]:
        """Returns the messages that were new."""
        messages = await _entries(self.transcript, news)
        entries: list[Entry] = [*self._changed_preamble(news.parent), *messages]
        nodes = await self.transcript.append(*entries) if entries else []
        new = nodes[len(nodes) - len(messages) :]
        self.leaf = new[-1] if new else news.parent
        return new

    async def reply_entries(
        self, reader: Reader, reply: Reply, turn: Turn, shown: Reply | None
    ) -> list[MessageEntry]:
        """`shown` is what the client gets of `reply`, and by which it will refer to it."""
        items = await reader.read(reply.dialect, reply.messages)
        if shown is not reply:
            items = history.unmarked(items, await reader.read(shown.dialect, shown.messages) if shown else ())
        entries = await _entries(self.transcript, News(self.leaf, items))
        if not self.transcript.header.named:
            entries = [self._findable(entry) for entry in entries]
        if entries:
            lookups = (*entries[-1].lookups, response_lookup(shown.id)) if shown else ()
            entries[-1] = replace(entries[-1], turn=turn, lookups=lookups)
        return entries

    async def record_failure(self, error: GatewayError, *, withdraw: bool) -> None:
        """Withdrawing keeps a message that the provider refuses from failing every later turn too."""
        parent = self.leaf
        if withdraw:
            parent = next((node for node in self.transcript.lineage(parent) if node.turn), None)
        await self.transcript.append(
            ErrorEntry(*self.transcript.stamp(parent), error.fault, error.message, withdraw)
        )

    def _findable(self, entry: MessageEntry) -> MessageEntry:
        return replace(entry, lookups=(history_lookup(self.system, int(entry.hash, 16)),))

    def _changed_preamble(self, parent: Node | None) -> list[PreambleEntry]:
        tools = self.request.fields.get("tools", Raw(b"null"))
        digest = xxh3_64_hexdigest(b"".join([_meaning(self.system), tools]))
        known = self.transcript.preamble
        if known.hash == digest if known else not (self.system or "tools" in self.request.fields):
            return []
        system = tuple(item.native for item in self.system)
        return [PreambleEntry(*self.transcript.stamp(parent), digest, self.request.dialect, system, tools)]


def history_lookup(system: Sequence[Item], history_hash: int) -> str:
    return f"history:{xxh3_64_hexdigest(_meaning(system), history_hash)}"


def response_lookup(response_id: str) -> str:
    return f"response:{response_id}"


def _meaning(system: Sequence[Item]) -> bytes:
    return b"".join(item.facts.meaning for item in system)


async def _entries(transcript: Transcript, news: News) -> list[MessageEntry]:
    size = sum(len(item.native) for item in news.items)
    return await offload(size, lambda: history.entries(transcript, news))
