"""Compaction beside the turns. A summary is written outside the lane, and only the cut takes it."""

import asyncio
import logging

from gateway.cache import Cache
from gateway.context.compaction import Compactor, Notes
from gateway.context.cut import Plan, Planner
from gateway.context.view import View
from gateway.conversation.errors import GatewayError
from gateway.providers import Providers, Target
from gateway.runtime.events import Compacted, Events
from gateway.runtime.lanes import Lanes
from gateway.runtime.summariser import Summariser
from gateway.transcripts.entries import CompactionEntry, Reason
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript

log = logging.getLogger(__name__)

_SLOTS = 4
_JOBS_AT_MOST = 256
_SESSIONS_WITH_NOTES = 1024


class Housekeeper:
    def __init__(
        self, planner: Planner, compactor: Compactor, providers: Providers, lanes: Lanes, events: Events
    ) -> None:
        self._planner = planner
        self._compactor = compactor
        self._providers = providers
        self._lanes = lanes
        self._events = events
        self._slots = asyncio.Semaphore(_SLOTS)
        self._readings: dict[str, tuple[Plan, asyncio.Task[None]]] = {}
        self._drafts: dict[str, asyncio.Task[None]] = {}
        self._notes: Cache[str, Notes] = Cache(_SESSIONS_WITH_NOTES)

    def after_turn(self, transcript: Transcript, view: View, tokens: int) -> None:
        """`tokens` is the size of `view` with its reply."""
        if (
            tokens > view.limits.trigger
            and transcript.id not in self._drafts
            and len(self._drafts) < _JOBS_AT_MOST
        ):
            draft = self._drafts[transcript.id] = asyncio.create_task(self._draft(transcript, view, tokens))
            draft.add_done_callback(lambda _: self._drafts.pop(transcript.id))

    async def cut_now(
        self, transcript: Transcript, view: View, reason: Reason, deadline: float
    ) -> CompactionEntry | None:
        """Call this in the lane. A summary that misses `deadline` goes to the next cut."""
        plan = self._pending(transcript, view) if reason != "command" else None
        plan = plan or await asyncio.to_thread(self._planner.plan, view, deep=reason == "command")
        if plan is None:
            return None
        try:
            async with asyncio.timeout_at(deadline):
                await self._read(transcript, plan, view.target)
        except TimeoutError:
            log.warning("No summary of %r came in compaction.maxWaitMs. Cutting without.", _name(transcript))
        return await self._cut(transcript, plan, reason, view.tokens)

    async def aclose(self) -> None:
        """An unfinished summary is written again after the next turn."""
        tasks = [*self._drafts.values(), *(task for _, task in self._readings.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _draft(self, transcript: Transcript, view: View, tokens: int) -> None:
        try:
            reply = max(round(tokens / view.scale) - view.counted, 1)
            plan = await asyncio.to_thread(self._planner.plan, view, reply=reply)
            if plan is None or not self._planner.pays(plan, view) or not _stands(transcript, plan):
                return
            await self._read(transcript, plan, view.target)
            async with self._lanes.lane((transcript.header.owner, transcript.header.session_key)):
                if _stands(transcript, plan):
                    await self._cut(transcript, plan, "trigger", transcript.totals.context)
        except Exception as error:
            _report(transcript, error)

    def _pending(self, transcript: Transcript, view: View) -> Plan | None:
        """The plan whose span is being summarised, if it would cut this very view."""
        plan, _ = self._readings.get(transcript.id, (None, None))
        usable = plan and plan.first_kept in view.branch.messages and plan.previous == view.cut
        return plan if usable else None

    async def _read(self, transcript: Transcript, plan: Plan, target: Target) -> None:
        """Wait until the summariser has read all that `plan` cuts. It goes on if the wait is given up."""
        while running := self._readings.get(transcript.id):
            await asyncio.wait([running[1]])
        if span := self._unread(transcript, plan):
            task = asyncio.create_task(self._summarise(transcript, plan, span, target))
            self._readings[transcript.id] = (plan, task)
            task.add_done_callback(lambda _: self._readings.pop(transcript.id))
            await asyncio.wait([task])

    def _unread(self, transcript: Transcript, plan: Plan) -> list[Node]:
        notes = self._notes_for(transcript, plan)
        read = notes.through.id if notes else plan.previous.summarised_through if plan.previous else None
        return transcript.span(read, transcript.parent(plan.first_kept))

    async def _summarise(self, transcript: Transcript, plan: Plan, span: list[Node], target: Target) -> None:
        notes = Notes(span[-1])
        if writer := self._providers.housekeeper(target):
            summariser = Summariser(self._providers, self._slots, writer, "compaction")
            try:
                proposals = await self._compactor.propose(
                    transcript, plan.previous, span, summariser.ask, writer.window
                )
                notes = Notes(span[-1], proposals, summariser.usage)
            except Exception as error:
                _report(transcript, error)
        if earlier := self._notes_for(transcript, plan):
            notes = Notes(notes.through, earlier.proposals + notes.proposals, earlier.usage + notes.usage)
        self._notes.put(transcript.id, notes)

    def _notes_for(self, transcript: Transcript, plan: Plan) -> Notes | None:
        """Notes on another branch, or on what is still in view, are of no use to `plan`."""
        notes = self._notes.get(transcript.id)
        return (
            notes
            if notes and transcript.descends(transcript.parent(plan.first_kept), notes.through)
            else None
        )

    async def _cut(self, transcript: Transcript, plan: Plan, reason: Reason, tokens: int) -> CompactionEntry:
        notes = self._notes_for(transcript, plan)
        through = transcript.parent(plan.first_kept)
        entry = await self._compactor.cut(transcript, plan, through, notes, reason, tokens)
        if notes and self._notes.get(transcript.id) is notes:
            self._notes.pop(transcript.id)
        header = transcript.header
        self._events.publish(
            Compacted(header.owner, header.session_key, header.id, reason, tokens, entry.tokens_after)
        )
        return entry


def _stands(transcript: Transcript, plan: Plan) -> bool:
    """Whether no other cut has been made since `plan`, on the history that it would cut."""
    head = transcript.head
    cut = transcript.branch(head if transcript.descends(head, plan.first_kept) else plan.first_kept).cut
    return (cut and cut.id) == (plan.previous and plan.previous.id)


def _report(transcript: Transcript, error: Exception) -> None:
    unforeseen = None if isinstance(error, GatewayError) else error
    log.warning("Housekeeping for %r failed: %s", _name(transcript), error, exc_info=unforeseen)


def _name(transcript: Transcript) -> str:
    return transcript.header.session_key
