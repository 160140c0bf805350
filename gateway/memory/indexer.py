"""Keeps one owner's index level with their notes and transcripts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from itertools import accumulate, count
from typing import Any

from gateway.conversation.errors import GatewayError
from gateway.memory import history
from gateway.memory.backend import Backend, Change
from gateway.memory.folder import Folder
from gateway.transcripts.entries import MessageEntry
from gateway.transcripts.library import Library
from gateway.transcripts.store import Query

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]

_BATCH_BYTES = 2**19
_BATCH_DOCUMENTS = 64
_MOST_PENDING = 20_000
_PAGE = 2000


class Job:
    """Work that callers share. It goes on when they stop waiting, and runs again if asked meanwhile."""

    def __init__(self, work: Callable[[], Awaitable[None]], spawn: Spawn) -> None:
        self._work = work
        self._spawn = spawn
        self._task: asyncio.Task[None] | None = None
        self._asked = False

    def start(self) -> asyncio.Task[None]:
        self._asked = True
        if self._task is None or self._task.done():
            self._task = self._spawn(self._run())
        return self._task

    async def wait(self, seconds: float | None) -> None:
        """Raises what the work raised, if it ended in time."""
        done, _ = await asyncio.wait([self.start()], timeout=seconds)
        for task in done:
            task.result()

    async def _run(self) -> None:
        while self._asked:
            self._asked = False
            await self._work()


class Indexer:
    """A session's version is how many of its entries are indexed, and when the last of all was written."""

    def __init__(self, owner: str, folder: Folder, library: Library, backend: Backend, spawn: Spawn) -> None:
        self._owner = owner
        self._folder = folder
        self._library = library
        self._backend = backend
        self._pending: dict[str, None] = {}
        self._swept: str | None = None
        self._writing = asyncio.Lock()
        self.notes = Job(self._index_notes, spawn)
        self.history = Job(self._index_history, spawn)
        self.slow = Job(self._settle, spawn)

    def noticed(self, session_id: str) -> None:
        if len(self._pending) < _MOST_PENDING:
            self._pending[session_id] = None
        else:
            self._swept = None

    async def forget(self, session_id: str) -> None:
        async with self._writing:
            self._pending.pop(session_id, None)
            try:
                await self._backend.update(self._owner, [Change("history", session_id)])
            except BaseException:
                self._swept = None
                raise

    async def step(self) -> bool:
        """Index one batch of what is pending, the latest first, and say whether more is left."""
        async with self._writing:
            batch = [self._pending.popitem()[0] for _ in range(min(len(self._pending), _BATCH_DOCUMENTS))]
            try:
                await self._index_sessions(batch)
            except BaseException:
                self._swept = None
                raise
        self.slow.start()
        return bool(self._pending)

    async def _index_sessions(self, batch: list[str]) -> None:
        if not batch:
            return
        held = await self._backend.versions(self._owner, "history", batch)
        changes, room = [], _BATCH_BYTES
        while batch and room > 0:
            session_id = batch.pop(0)
            try:
                change, size = await self._news(session_id, held.get(session_id), room)
            except GatewayError as error:
                log.warning("Session %s is left out of the search: %s", session_id, error)
                continue
            changes.append(change)
            room -= size
        await self._backend.update(self._owner, changes)
        self._pending |= dict.fromkeys(reversed(batch))

    async def _news(self, session_id: str, held: str | None, room: int) -> tuple[Change, int]:
        """What a session has gained since the version `held`, up to about `room` bytes, and its size."""
        transcript = await self._library.open(session_id)
        if transcript is None or transcript.header.owner != self._owner:
            return Change("history", session_id), 0
        nodes = list(transcript.nodes.values())
        done = int(held.split()[0]) if held else 0
        if done > len(nodes) or (done and held and held.split()[1] != nodes[done - 1].id):
            held, done = None, 0
        sizes = list(accumulate(node.size for node in nodes[done:]))
        end = min(done + sum(size <= room for size in sizes) + 1, len(nodes))
        if end < len(nodes):
            self._pending[session_id] = None
        updated = transcript.totals.updated if end == len(nodes) else "partly"
        messages = [node for node in nodes[done:end] if node.type == "message"]
        entries = await transcript.read(messages, MessageEntry, keep=False)
        passages = await asyncio.to_thread(history.passages, transcript.header, entries)
        version = f"{end} {nodes[end - 1].id if end else '-'} {updated}"
        return Change("history", session_id, version, passages, held), sum(node.size for node in messages)

    async def _index_history(self) -> None:
        epoch = await self._backend.epoch(self._owner)
        if epoch != self._swept:
            await self._sweep()
            self._swept = epoch
        while await self.step():
            pass

    async def _sweep(self) -> None:
        """Find the sessions that changed or went while nobody was told."""
        held = dict(await self._backend.versions(self._owner, "history"))
        behind = []
        for offset in count(0, _PAGE):
            page = await self._library.store.sessions(Query(owner=self._owner, offset=offset, limit=_PAGE))
            behind += [
                each.header.id
                for each in page.sessions
                if not held.pop(each.header.id, "").endswith(each.totals.updated)
            ]
            if len(page.sessions) < _PAGE:
                break
        self._pending = dict.fromkeys([*reversed(behind), *self._pending, *held])

    async def _index_notes(self) -> None:
        held = await self._backend.versions(self._owner, "notes")
        found = await asyncio.to_thread(self._folder.versions)
        changed = sorted(file for file in {*held, *found} if held.get(file) != found.get(file))

        def news(files: list[str]) -> list[Change]:
            return [
                Change("notes", file, found.get(file), self._folder.passages(file) if file in found else ())
                for file in files
            ]

        for start in range(0, len(changed), _BATCH_DOCUMENTS):
            changes = await asyncio.to_thread(news, changed[start : start + _BATCH_DOCUMENTS])
            await self._backend.update(self._owner, changes)

    async def _settle(self) -> None:
        while await self._backend.settle(self._owner):
            pass
