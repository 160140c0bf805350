"""Compaction beside the turns. A summary is written outside the lane, and only the cut takes it."""

import asyncio
import logging

from gateway.context.compaction import Compactor, unpacked
from gateway.context.cut import Plan, Planner
from gateway.context.view import View
from gateway.runtime.events import Compacted, Events
from gateway.runtime.hooking import Hooking
from gateway.runtime.jobs import Jobs
from gateway.runtime.lanes import Lanes
from gateway.runtime.reading import Readings
from gateway.settings.schema import CompactionSettings
from gateway.transcripts.entries import CompactionEntry, Reason
from gateway.transcripts.transcript import Transcript

log = logging.getLogger(__name__)


class Housekeeper:
    def __init__(
        self,
        planner: Planner,
        compactor: Compactor,
        readings: Readings,
        lanes: Lanes,
        events: Events,
        hooking: Hooking,
        settings: CompactionSettings,
    ) -> None:
        self._planner = planner
        self._compactor = compactor
        self._readings = readings
        self._lanes = lanes
        self._events = events
        self._hooking = hooking
        self._settings = settings
        self._drafts = Jobs()
        self._plans: dict[str, Plan] = {}

    def after_turn(self, transcript: Transcript, view: View, tokens: int) -> None:
        """`tokens` is the size of `view` with its reply."""
        # A plain call may never be followed by another.
        lasting = transcript.header.named or transcript.totals.turns > 1
        if self._settings.enabled and lasting and tokens > view.limits.trigger:
            self._drafts.start(transcript, lambda: self._draft(transcript, view, tokens))

    async def land(self, transcript: Transcript) -> None:
        """Call this in the lane. Makes the cut that has been drafted, if its summary is ready."""
        plan = self._plans.get(transcript.id)
        if plan and self._readings.covers(transcript, plan) and _stands(transcript, plan):
            await self._cut(transcript, plan, "trigger", transcript.totals.context)

    async def cut_now(
        self, transcript: Transcript, view: View, reason: Reason, deadline: float
    ) -> CompactionEntry | None:
        """Call this in the lane. A summary that misses `deadline` goes to the next cut."""
        plan = self._drafted(transcript, view) if reason != "command" else None
        if plan is None:
            plan = await asyncio.to_thread(self._planner.plan, view, deep=reason == "command")
            if plan is None:
                return None
            await self._hooking.before_compaction(transcript, view.tokens)
        try:
            async with asyncio.timeout_at(deadline):
                await self._readings.read(transcript, plan, view.target)
        except TimeoutError:
            key = transcript.header.session_key
            log.warning("No summary of %r came within compaction.maxWaitMs, so it is cut without.", key)
        return await self._cut(transcript, plan, reason, view.tokens)

    async def settled(self, session_id: str) -> None:
        """Wait for the cut that is being drafted, if there is one."""
        await self._drafts.wait(session_id)

    async def aclose(self) -> None:
        """An unfinished summary is written again after the next turn."""
        await self._drafts.aclose()
        await self._readings.aclose()

    async def _draft(self, transcript: Transcript, view: View, tokens: int) -> None:
        reply = max(round(tokens / view.scale) - view.counted, 1)
        plan = await asyncio.to_thread(self._planner.plan, view, reply=reply)
        if plan and self._planner.pays(plan, view):
            async with self._lanes.chore("cut", transcript.id) as ours:
                if ours and await transcript.catch_up() and _stands(transcript, plan):
                    await self._carry_out(transcript, plan, view, tokens)

    async def _carry_out(self, transcript: Transcript, plan: Plan, view: View, tokens: int) -> None:
        self._plans[transcript.id] = plan
        try:
            await self._hooking.before_compaction(transcript, tokens)
            await self._readings.read(transcript, plan, view.target)
            async with self._lanes.lane_of(transcript):
                await self.land(transcript)
        finally:
            del self._plans[transcript.id]

    def _drafted(self, transcript: Transcript, view: View) -> Plan | None:
        """The plan that is waiting for its summary, if it would cut this very view."""
        plan = self._plans.get(transcript.id)
        return (
            plan if plan and plan.previous == view.cut and plan.first_kept in view.branch.messages else None
        )

    async def _cut(self, transcript: Transcript, plan: Plan, reason: Reason, tokens: int) -> CompactionEntry:
        span = await unpacked(transcript, plan.previous, transcript.parent(plan.first_kept))
        notes = await self._readings.take(transcript, plan)
        entry = await self._compactor.cut(transcript, plan, span, notes, reason, tokens)
        self._events.publish(Compacted(*transcript.lane, transcript.id, reason, tokens, entry.tokens_after))
        self._hooking.after_compaction(transcript, tokens, entry.tokens_after)
        return entry


def _stands(transcript: Transcript, plan: Plan) -> bool:
    """Whether no other cut has been made since `plan`, on the history that it would cut."""
    head = transcript.head
    cut = transcript.branch(head if transcript.descends(head, plan.first_kept) else plan.first_kept).cut
    return (cut and cut.id) == (plan.previous and plan.previous.id)
