"""A run is one turn on its way. Any number of callers listen to it, and each gets the whole reply."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.wire import Frame, Reply, Usage
from gateway.dialects import codec_for
from gateway.providers import Outcome, Target
from gateway.runtime.lanes import LaneKey

log = logging.getLogger(__name__)

_CLOCK_TICK_S = 0.002

ABORTED = "The turn was stopped before its end, on request or by a shutdown. Send it again."


@dataclass
class Figures:
    """What a run has cost so far. Times are in seconds, and `began` is on the monotonic clock."""

    began: float = field(default_factory=time.monotonic)
    queued: float = 0
    upstream: float = 0
    usage: Usage = field(default_factory=Usage)
    target: Target | None = None

    @contextmanager
    def calling(self, target: Target, queued: float) -> Iterator[None]:
        self.target, self.queued, began = target, self.queued + queued, time.monotonic()
        try:
            yield
        finally:
            self.upstream += time.monotonic() - began


class Run:
    """`patience` is how long it goes on with nobody listening. With `None` it always finishes.

    `claimed_for` is the fingerprint of the request whose idempotency key it answers.
    """

    def __init__(self, lane: LaneKey, patience: float | None, claimed_for: str | None = None) -> None:
        self.owner, self.session_key = lane
        self.session_id: str | None = None
        self.claimed_for = claimed_for
        self.headers: dict[str, str] = {}
        self.frames: list[Frame] = []
        self.figures = Figures()
        self._patience = patience
        self._result: Reply | GatewayError | None = None
        self._news = asyncio.Event()
        self._listeners = 0
        self._task: asyncio.Task[Outcome] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def error(self) -> GatewayError | None:
        return self._result if isinstance(self._result, GatewayError) else None

    def start(self, work: Awaitable[Outcome]) -> asyncio.Task[Outcome]:
        self._task = asyncio.ensure_future(work)
        self._task.add_done_callback(self._settle)
        return self._task

    def emit(self, frame: Frame) -> None:
        self.frames.append(frame)
        self._news.set()

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._listeners += 1
        if self._timer:
            self._timer.cancel()
        try:
            yield
        finally:
            self._listeners -= 1
            if self._task and not (self._listeners or self._result or self._patience is None):
                self._timer = asyncio.get_running_loop().call_later(self._patience, self._task.cancel)

    async def reply(self) -> Reply:
        """Raises the `GatewayError` that ended the run, if one did."""
        if self._task and self._result is None:
            await asyncio.wait([self._task])
        if not isinstance(self._result, Reply):
            raise self._result or GatewayError(Fault.ABORTED, ABORTED)
        return self._result

    async def stream(self, pause: float) -> AsyncGenerator[Sequence[Frame]]:
        """The frames from the first on, as they come, with an empty batch after each silent `pause`."""
        loop = asyncio.get_running_loop()
        sent, due = 0, loop.time() + pause
        # A timer for each frame would cost as much as relaying it, so one is left to ring early.
        rings, alarm = due, loop.call_at(due, self._news.set)
        try:
            while self._result is None or sent < len(self.frames):
                if sent < len(self.frames) or loop.time() >= due:
                    batch, sent = self.frames[sent:], len(self.frames)
                    yield batch
                    due = loop.time() + pause
                    continue
                if rings <= loop.time() + _CLOCK_TICK_S:
                    rings = max(due, loop.time() + _CLOCK_TICK_S)
                    alarm = loop.call_at(rings, self._news.set)
                self._news.clear()
                await self._news.wait()
        finally:
            alarm.cancel()
        reply = await self.reply()
        if not sent:
            yield list(codec_for(reply.dialect).replay(reply))

    def _settle(self, task: asyncio.Task[Outcome]) -> None:
        if task.cancelled():
            self._result = GatewayError(Fault.ABORTED, ABORTED)
        elif error := task.exception():
            self._result = as_gateway_error(error)
        else:
            self._result = task.result().reply
            self.headers |= task.result().headers
            self.frames += task.result().closing
        self._news.set()


def as_gateway_error(error: BaseException) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("A request failed inside the gateway.", exc_info=error)
    return GatewayError(
        Fault.INTERNAL, "The gateway failed by a fault of its own. Its log has the details to report."
    )


class Runs:
    """Every run under way, and those just finished that a duplicate may still join."""

    def __init__(self, window: float) -> None:
        self.window = window
        self._joinable: dict[Hashable, dict[str, Run]] = {}
        self._tasks: dict[Run, asyncio.Task[Outcome]] = {}

    def __iter__(self) -> Iterator[Run]:
        """The runs under way, oldest first. One that has no `session_id` yet is waiting for its lane."""
        return iter(self._tasks)

    def start(self, run: Run, work: Awaitable[Outcome], done: Callable[[], None]) -> None:
        self._tasks[run] = run.start(work)
        self._tasks[run].add_done_callback(lambda _: self._tasks.pop(run))
        self._tasks[run].add_done_callback(lambda _: done())

    def abort(self, lane: LaneKey) -> int:
        """Stop a session's runs, the queued ones too. Returns how many there were."""
        return sum(task.cancel() for run, task in self._tasks.items() if (run.owner, run.session_key) == lane)

    def find(self, scope: Hashable, name: str) -> Run | None:
        run = self._joinable.get(scope, {}).get(name)
        return None if run is None or run.error else run

    def offer(self, scope: Hashable, name: str, run: Run) -> None:
        """Let `run` be found while it lasts, and for at least a window from now."""
        loop = asyncio.get_running_loop()
        until = loop.time() + self.window
        self._joinable.setdefault(scope, {})[name] = run
        withdraw = partial(self._withdraw, scope, name, run)
        self._tasks[run].add_done_callback(
            lambda _: loop.call_at(until, withdraw) if until > loop.time() else withdraw()
        )

    def forget(self, scope: Hashable) -> None:
        self._joinable.pop(scope, None)

    async def drain(self, grace: float) -> None:
        """Let the runs finish for `grace` seconds, and abort the rest."""
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self._tasks:
                    await asyncio.wait(self._tasks.values())
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _withdraw(self, scope: Hashable, name: str, run: Run) -> None:
        runs = self._joinable.get(scope, {})
        if runs.get(name) is run:
            del runs[name]
            if not runs:
                del self._joinable[scope]
