"""Debounce: messages that a person sends in quick succession become one turn."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gateway.runtime.inbound import Inbound
from gateway.runtime.lanes import LaneKey
from gateway.runtime.runs import Run

_PAUSES_AT_MOST = 5
_MESSAGES_AT_MOST = 100


class Part(NamedTuple):
    """One request of a batch. It `came` at that time on the monotonic clock."""

    inbound: Inbound
    came: float


def merged(parts: Sequence[Part]) -> Inbound:
    return replace(parts[0].inbound, items=[item for part in parts for item in part.inbound.items])


class Batch:
    def __init__(self, inbound: Inbound, run: Run, deadline: float) -> None:
        self.inbound = inbound
        self.parts = [Part(inbound, run.figures.began)]
        self.run = run
        self.deadline = deadline
        self.closed = asyncio.Event()
        self.timer: asyncio.TimerHandle | None = None

    async def whole(self) -> Inbound:
        await self.closed.wait()
        return self.inbound


class Debouncer:
    """A session has at most one open batch, and any request that cannot join it closes it."""

    def __init__(self, pause: float) -> None:
        self._pause = pause
        self._open: dict[LaneKey, Batch] = {}

    def open(self, lane: LaneKey, inbound: Inbound, run: Run, *, wait: bool) -> Batch:
        self._close(lane)
        batch = Batch(inbound, run, asyncio.get_running_loop().time() + self._pause * _PAUSES_AT_MOST)
        if wait and self._pause:
            self._open[lane] = batch
            self._postpone(lane, batch)
        else:
            batch.closed.set()
        return batch

    def join(self, lane: LaneKey, inbound: Inbound) -> Run | None:
        batch = self._open.get(lane)
        if batch is None or batch.run.error or batch.inbound.setting != inbound.setting:
            return None
        if len(batch.inbound.items) + len(inbound.items) > _MESSAGES_AT_MOST:
            return None
        batch.parts.append(Part(inbound, time.monotonic()))
        batch.inbound = merged(batch.parts)
        self._postpone(lane, batch)
        return batch.run

    def _postpone(self, lane: LaneKey, batch: Batch) -> None:
        loop = asyncio.get_running_loop()
        if batch.timer:
            batch.timer.cancel()
        batch.timer = loop.call_at(min(loop.time() + self._pause, batch.deadline), self._close, lane)

    def _close(self, lane: LaneKey) -> None:
        if batch := self._open.pop(lane, None):
            if batch.timer:
                batch.timer.cancel()
            batch.closed.set()
