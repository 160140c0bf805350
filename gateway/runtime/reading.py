"""What summarisers have made of each session and no pack holds yet. Each span is read once."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from gateway.cache import Cache
from gateway.context.compaction import Compactor, Notes
from gateway.context.cut import Plan
from gateway.providers import Target
from gateway.runtime.flushing import Flusher
from gateway.runtime.jobs import Jobs, report
from gateway.runtime.summariser import Summarisers
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript

_SESSIONS_WITH_NOTES = 1024


class _Reading(NamedTuple):
    first: Node
    notes: Notes


class Readings:
    def __init__(self, compactor: Compactor, summarisers: Summarisers, flusher: Flusher) -> None:
        self._compactor = compactor
        self._summarisers = summarisers
        self._flusher = flusher
        self._jobs = Jobs()
        self._notes: Cache[str, _Reading] = Cache(_SESSIONS_WITH_NOTES)

    async def read(self, transcript: Transcript, plan: Plan, target: Target) -> None:
        """Wait until all that `plan` cuts is flushed and summarised. That goes on if the wait is given up."""
        await self._jobs.wait(transcript.id)
        if span := self._unread(transcript, plan):
            self._jobs.start(transcript, lambda: self._read(transcript, plan, span, target))
            await self._jobs.wait(transcript.id)

    def covers(self, transcript: Transcript, plan: Plan) -> bool:
        return transcript.id not in self._jobs and not self._unread(transcript, plan)

    async def take(self, transcript: Transcript, plan: Plan) -> Notes | None:
        """Call this in the lane, just before the cut that `plan` describes."""
        await self._flusher.record(transcript)
        reading = self._notes.pop(transcript.id) if self._reading_for(transcript, plan) else None
        return reading.notes if reading else None

    async def aclose(self) -> None:
        await self._jobs.aclose()

    async def _read(self, transcript: Transcript, plan: Plan, span: Sequence[Node], target: Target) -> None:
        await asyncio.gather(
            self._flusher.flush(transcript, span[-1], "compaction", target),
            self._summarise(transcript, plan, span, target),
        )

    async def _summarise(
        self, transcript: Transcript, plan: Plan, span: Sequence[Node], target: Target
    ) -> None:
        first, notes = span[0], Notes(span[-1])
        if summariser := self._summarisers.beside(target, "compaction"):
            try:
                proposals = await self._compactor.propose(
                    transcript, plan.previous, span, summariser.ask, summariser.target.window
                )
                notes = Notes(span[-1], proposals, summariser.usage)
            except Exception as error:
                report(transcript, error)
        if reading := self._reading_for(transcript, plan):
            first, earlier = reading
            notes = Notes(notes.through, earlier.proposals + notes.proposals, earlier.usage + notes.usage)
        self._notes.put(transcript.id, _Reading(first, notes))

    def _unread(self, transcript: Transcript, plan: Plan) -> list[Node]:
        read = plan.previous.summarised_through if plan.previous else None
        if reading := self._reading_for(transcript, plan):
            read = reading.notes.through.id
        return transcript.span(read, transcript.parent(plan.first_kept))

    def _reading_for(self, transcript: Transcript, plan: Plan) -> _Reading | None:
        """Notes on another branch, on what is still in view or on what a pack holds are of no use.

        A pack may hold it because another gateway has made a cut since.
        """
        if (reading := self._notes.get(transcript.id)) is None:
            return None
        packed = transcript.nodes.get(plan.previous.summarised_through) if plan.previous else None
        fresh = packed is None or packed.position < reading.first.position
        cut = transcript.descends(transcript.parent(plan.first_kept), reading.notes.through)
        return reading if fresh and cut else None
