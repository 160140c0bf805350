"""What a place that holds transcripts must offer."""

from collections.abc import Sequence
from functools import reduce
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from gateway.conversation.wire import Usage
from gateway.transcripts.entries import Entry, Header, Turn


class Node(Struct, frozen=True, rename="camel", gc=False):
    """The few fields of an entry that stay in memory. `position` grows with every append."""

    type: str
    id: str
    parent_id: str | None
    timestamp: str
    position: int = 0
    size: int = 0
    hash: str | None = None
    aside: bool = False
    turn: Turn | None = None
    lookups: tuple[str, ...] = ()
    first_kept_entry_id: str | None = None
    tokens_after: int | None = None
    withdrawn: bool = False
    kind: str | None = None


class Totals(Struct, frozen=True):
    """A session's figures. `context` is the size of its latest view."""

    updated: str = ""
    turns: int = 0
    compactions: int = 0
    context: int = 0
    usage: Usage = Usage()
    model: str = ""
    window: int = 0
    trigger: int = 0

    def after(self, nodes: Sequence[Node]) -> "Totals":
        return reduce(Totals._with, nodes, self)

    def _with(self, node: Node) -> "Totals":
        if node.tokens_after is not None:
            return replace(
                self, updated=node.timestamp, compactions=self.compactions + 1, context=node.tokens_after
            )
        if (turn := node.turn) is None:
            return replace(self, updated=node.timestamp) if node.type == "message" else self
        context = (turn.usage.input or turn.counted) + turn.usage.output
        usage = self.usage + turn.usage
        return Totals(
            node.timestamp,
            self.turns + 1,
            self.compactions,
            context,
            usage,
            turn.model,
            turn.window,
            turn.trigger,
        )


class Hit(Struct, frozen=True):
    session_id: str
    session_key: str
    entry_id: str


class Summary(Struct, frozen=True):
    header: Header
    totals: Totals


class Query(Struct, frozen=True, kw_only=True):
    """Which transcripts to list. `text` is looked for in keys, ids and projects; `before` is a timestamp."""

    owner: str | None = None
    project: str | None = None
    text: str = ""
    before: str | None = None
    named_only: bool = False
    offset: int = 0
    limit: int = 50


class Page(Struct, frozen=True):
    sessions: list[Summary]
    total: int


class Store(Protocol):
    """A failure to read or write is a `GatewayError`. Callers append to a session one at a time."""

    async def create(self, header: Header, entries: Sequence[Entry]) -> list[Node]:
        """Start a transcript, with all of `entries` or not at all."""

    async def outline(self, session_id: str) -> tuple[Header, list[Node]] | None: ...

    async def append(self, header: Header, entries: Sequence[Entry], *, sync: bool) -> list[Node]:
        """With `sync`, return only once the transcript so far would survive a power cut."""

    async def read(self, session_id: str, nodes: Sequence[Node]) -> list[Entry]: ...

    async def current(self, owner: str, key: str) -> str | None:
        """The id of the transcript that holds this session now."""

    async def find(self, owner: str, lookups: Sequence[str]) -> Hit | None:
        """The newest entry that carries the first of `lookups` that any entry carries."""

    async def sessions(self, query: Query) -> Page:
        """Transcripts, the last written first. A key that has rotated has several."""

    async def delete(self, session_id: str) -> None: ...

    async def load_state(self, name: str) -> bytes | None:
        """What a channel last saved under `name`."""

    async def save_state(self, name: str, state: bytes) -> None:
        """Replace it whole, and return once that would survive a power cut."""
