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
        self._watchers: list[Watcher] = []

    @contextmanager
    def watched_by(self, watcher: Watcher) -> Iterator[None]:
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def written(self, header: Header, nodes: Sequence[Node]) -> None:
        self.publish(
            Appended(header.owner, header.session_key, header.id, tuple(node.type for node in nodes))
        )

    def publish(self, event: Event) -> None:
        for watcher in self._watchers:
            try:
                watcher(event)
            except Exception:
                log.exception("A watcher of events failed.")
