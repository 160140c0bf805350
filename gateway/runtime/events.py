"""What has happened, for whoever watches: the log, metrics, the console and the search index."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from gateway.conversation.errors import Fault
from gateway.conversation.wire import Dialect, Usage
from gateway.transcripts.entries import Header
from gateway.transcripts.store import Node

log = logging.getLogger(__name__)


class Event(Struct, frozen=True, rename="camel", tag=str.lower):
    """No event holds any content."""

    owner: str
    session_key: str
    session_id: str | None


class Appended(Event, frozen=True):
    """Entries of these `types` were written. A new transcript may have none."""

    types: tuple[str, ...]


class Deleted(Event, frozen=True):
    pass


class Compacted(Event, frozen=True):
    reason: str
    tokens_before: int
    tokens_after: int


class Finished(Event, frozen=True):
    """A run ended. Of its `seconds`, it spent `queued` waiting its turn and `upstream` at providers."""

    named: bool
    dialect: Dialect
    provider: str | None
    model: str | None
    usage: Usage
    fault: Fault | None
    seconds: float
    queued: float
    upstream: float


Watcher = Callable[[Event], None]


class Events:
    """Watchers are called on the event loop, so they must not block. `ended` is set at shutdown."""

    def __init__(self) -> None:
        self.ended = asyncio.Event()
        self._near: list[Watcher] = []
        self._far: list[Watcher] = []

    def watch(self, watcher: Watcher) -> None:
        """This gateway's events, for as long as the runtime lasts."""
        self._near.append(watcher)

    @contextmanager
    def watched_by(self, watcher: Watcher, *, afar: bool = False) -> Iterator[None]:
        """It is told of this gateway's events or, with `afar`, of those of the others on its store."""
        watchers = self._far if afar else self._near
        watchers.append(watcher)
        try:
            yield
        finally:
            watchers.remove(watcher)

    def written(self, header: Header, nodes: Sequence[Node]) -> None:
        self.publish(
            Appended(header.owner, header.session_key, header.id, tuple(node.type for node in nodes))
        )

    def publish(self, event: Event, *, afar: bool = False) -> None:
        for watcher in self._far if afar else self._near:
            try:
                watcher(event)
            except Exception:
                log.exception("A watcher of events failed.")
