"""What gateways that share a store tell one another: their events, and to stop a session's runs."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec import DecodeError, json
from msgspec.structs import replace

from gateway.conversation.errors import GatewayError
from gateway.runtime.events import Appended, Compacted, Deleted, Event, Events, Finished
from gateway.runtime.lanes import LaneKey
from gateway.runtime.runs import Runs
from gateway.transcripts.store import Peers

log = logging.getLogger(__name__)

_GATHER_S = 0.05
_BACKLOG = 4096
_TYPES_TOLD = 64


class _Stop(Event, frozen=True, tag="stop"):
    pass


_MESSAGE: json.Decoder[Event] = json.Decoder(Appended | Compacted | Deleted | Finished | _Stop)


async def stop_elsewhere(peers: Peers, lane: LaneKey) -> bool:
    """Whether another gateway held the lane. All are told to stop, since any may be waiting for it."""
    busy = await peers.busy(lane)
    await peers.tell([json.encode(_Stop(*lane, None))])
    return busy


class Relay:
    """Events go out in batches, beside the turns. Those that cannot be sent are dropped."""

    def __init__(self, peers: Peers, events: Events, runs: Runs) -> None:
        self._peers = peers
        self._events = events
        self._runs = runs
        self._untold: deque[Event] = deque(maxlen=_BACKLOG)
        self._news = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._keep_telling())
        try:
            with self._events.watched_by(self._note), self._peers.heard_by(self._hear):
                yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            await self._tell()

    def _note(self, event: Event) -> None:
        if isinstance(event, Appended):
            event = replace(event, types=event.types[-_TYPES_TOLD:])
        self._untold.append(event)
        self._news.set()

    async def _keep_telling(self) -> None:
        while await self._news.wait():
            await asyncio.sleep(_GATHER_S)
            self._news.clear()
            await self._tell()

    async def _tell(self) -> None:
        if messages := [json.encode(event) for event in self._untold]:
            self._untold.clear()
            with suppress(GatewayError):
                await self._peers.tell(messages)

    def _hear(self, message: bytes) -> None:
        try:
            event = _MESSAGE.decode(message)
        except DecodeError as error:
            log.debug("Skipped a message, perhaps from a later release: %s", error)
            return
        if isinstance(event, _Stop):
            self._runs.abort((event.owner, event.session_key))
        else:
            self._events.publish(event, afar=True)
