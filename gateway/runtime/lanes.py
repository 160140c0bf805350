"""Lanes: one run at a time in each session, and a limited number at the providers. First in, first out."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from gateway.conversation.errors import Fault, GatewayError
from gateway.settings.schema import GatewaySettings

log = logging.getLogger(__name__)

LaneKey = tuple[str, str]
"""An owner and a session key."""

_LONG_WAIT_S = 10
_RETRY_AFTER_S = 5


class Lanes:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._lanes: WeakValueDictionary[LaneKey, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(settings.global_lane_concurrency)
        self._queued = 0

    @asynccontextmanager
    async def lane(self, key: LaneKey) -> AsyncIterator[None]:
        lane = self._lanes.setdefault(key, asyncio.Lock())
        await self._queue_for(lane, "earlier turns of its session")
        try:
            yield
        finally:
            lane.release()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[float]:
        """Yields the seconds spent waiting."""
        waited = await self._queue_for(self._slots, "a free slot (gateway.globalLaneConcurrency)")
        if waited > _LONG_WAIT_S:
            log.warning(
                "A turn waited %d s for one of %d slots. For more, raise gateway.globalLaneConcurrency.",
                *(waited, self._settings.global_lane_concurrency),
            )
        try:
            yield waited
        finally:
            self._slots.release()

    async def _queue_for(self, gate: asyncio.Lock | asyncio.Semaphore, what: str) -> float:
        if gate.locked() and self._queued >= self._settings.max_queued:
            raise _busy(
                f"{self._queued} requests are waiting already. Try again, or raise gateway.maxQueued."
            )
        started = time.monotonic()
        self._queued += 1
        try:
            async with asyncio.timeout(self._settings.max_queue_wait_ms / 1000):
                await gate.acquire()
        except TimeoutError:
            raise _busy(
                f"The request waited too long for {what}. Try again, or raise gateway.maxQueueWaitMs."
            ) from None
        finally:
            self._queued -= 1
        return time.monotonic() - started


def _busy(message: str) -> GatewayError:
    return GatewayError(Fault.RATE_LIMITED, message, retry_after=_RETRY_AFTER_S)
