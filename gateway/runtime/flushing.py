"""The silent flush: before history leaves the view, a model notes what is worth keeping for good."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from gateway import clients
from gateway.context.compaction import records
from gateway.context.pack import Ask, Packer
from gateway.memory import Memory, flush
from gateway.providers import Target
from gateway.runtime.jobs import Jobs
from gateway.runtime.lanes import Lanes
from gateway.runtime.summariser import Summariser, Summarisers
from gateway.settings import Settings
from gateway.transcripts.entries import FlushReason, MemoryFlushEntry
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript

_ANSWER_TOKENS = 2000
_CHUNKS_AT_MOST = 32
_MESSAGES_AT_MOST = 20_000


class Flusher:
    """Notes are written outside the lane. Only the entry that records them takes it."""

    def __init__(
        self, memory: Memory, packer: Packer, summarisers: Summarisers, lanes: Lanes, settings: Settings
    ) -> None:
        self._memory = memory
        self._packer = packer
        self._summarisers = summarisers
        self._lanes = lanes
        self._settings = settings
        self._writing = Jobs()
        self._recording = Jobs()
        self._unrecorded: dict[str, list[MemoryFlushEntry]] = {}

    async def flush(
        self, transcript: Transcript, through: Node | None, reason: FlushReason, target: Target | None = None
    ) -> None:
        """Wait until the history of `through` is in the notes. It goes on if the wait is given up."""
        await self._writing.wait(transcript.id)
        self.begin(transcript, through, reason, target)
        await self._writing.wait(transcript.id)

    def begin(
        self, transcript: Transcript, through: Node | None, reason: FlushReason, target: Target | None = None
    ) -> None:
        """Without a `target`, the session's last model writes the notes."""
        wanted = reason != "compaction" or self._settings.compaction.memory_flush_before_compact
        if not (self._settings.memory.enabled and wanted):
            return
        pending = self._unrecorded.get(transcript.id)
        flushed = pending[-1].parent_id if pending else transcript.flushed
        if span := transcript.span(flushed, through, _MESSAGES_AT_MOST):
            self._writing.start(transcript, lambda: self._write(transcript, span, reason, target))

    async def record(self, transcript: Transcript) -> None:
        """Call this in the lane."""
        if entries := self._unrecorded.pop(transcript.id, None):
            await transcript.append(*entries)

    async def recorded(self, transcript: Transcript) -> None:
        """Wait, outside the lane, until the transcript tells of the notes that have been written."""
        await self._recording.wait(transcript.id)

    async def aclose(self) -> None:
        await self._writing.aclose()
        await self._recording.aclose()

    async def _write(
        self, transcript: Transcript, span: Sequence[Node], reason: FlushReason, target: Target | None
    ) -> None:
        header = transcript.header
        target = target or await self._summarisers.last_target(transcript)
        summariser = self._summarisers.beside(target, "memory-flush")
        if summariser is None:
            return
        notebook, file, notes = self._memory.of(header.owner), "", list[str]()
        # After a failure nothing is recorded, so the next flush reads this span too.
        async for texts in self._notes(transcript, span, summariser):
            saved = await notebook.save(texts, project=header.project, session=header.id)
            file, notes = saved.file, [*notes, *saved.texts]
        entry = MemoryFlushEntry(*transcript.stamp(span[-1]), reason, file, tuple(notes), summariser.usage)
        self._unrecorded.setdefault(transcript.id, []).append(entry)
        self._recording.start(transcript, lambda: self._record_in_lane(transcript))

    async def _record_in_lane(self, transcript: Transcript) -> None:
        async with self._lanes.lane_of(transcript):
            await self.record(transcript)

    async def _notes(
        self, transcript: Transcript, span: Sequence[Node], summariser: Summariser
    ) -> AsyncIterator[list[str]]:
        recorded = await records(transcript, span)
        window = summariser.target.window
        room = int(window * self._settings.compaction.chunk_token_share)
        chunks = await asyncio.to_thread(self._packer.strip, recorded, room)
        # What a sub-agent is told comes from another model, not from the user.
        spoken = () if clients.is_child(transcript.header.session_key) else recorded
        words = await asyncio.to_thread(lambda: [clients.user_words(record.message) for record in spoken])
        notebook = self._memory.of(transcript.header.owner)
        for chunk in chunks[-_CHUNKS_AT_MOST:]:
            prompt = flush.prompt(chunk, await notebook.known(transcript.header.project))
            answer = await summariser.ask(Ask(*prompt, min(_ANSWER_TOKENS, window // 8)))
            if answer.complete:
                yield await asyncio.to_thread(flush.parse, answer.text, words)
