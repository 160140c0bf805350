"""Asking a model what a span adds to the pack, one chunk at a time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from string import Template

from msgspec import Struct

from gateway.context.pack.events import Reader, Span
from gateway.context.pack.fields import Identified, Item, Pack
from gateway.context.pack.ledger import Ledger
from gateway.context.pack.proposals import Proposal, read_answer
from gateway.context.pack.rendering import describe, prompt
from gateway.context.pack.stripping import Chunk, chunks
from gateway.context.pack.text import Count, ends
from gateway.conversation.errors import GatewayError
from gateway.settings.policy import PackField, Policy

log = logging.getLogger(__name__)

_MAX_OUT = 4000
_NOTES_SHARE = 0.25
_FRAMING = 100
"""Tokens for the request's own words, and for the message framing that a provider adds."""
_LEAST_ROOM = 200
_LEAST_NOTES = 800
_NOTED: tuple[PackField, ...] = (
    "task_goal",
    "hard_constraints",
    "todo_state",
    "decisions",
    "summaries",
    "failed_attempts",
    "interface_contracts",
)


class Ask(Struct, frozen=True):
    system: str
    user: str
    max_out: int


class Answer(Struct, frozen=True):
    """An answer that ran into its output cap is not `complete`."""

    text: str
    complete: bool


Asker = Callable[[Ask], Awaitable[Answer]]


class Summariser:
    """A chunk and the notes take at most `share` of `window`, and leave room for the longest answer."""

    def __init__(self, policy: Policy, reader: Reader, count: Count, window: int, share: float) -> None:
        self._policy, self._reader, self._count = policy, reader, count
        kinds = (
            line for line in prompt("summary-kinds").split("\n") if line.split('"')[1] in policy.summarize
        )
        self._system = Template(prompt("summarise")).substitute(summaries=", ".join(kinds))
        self._max_out = min(_MAX_OUT, window // 8)
        spare = window - count(self._system) - 2 * self._max_out
        room = max(min(int(window * share), spare) - _FRAMING, _LEAST_ROOM)
        self._notes_room = min(int(room * _NOTES_SHARE), policy.budget.total_memory_tokens)
        self._chunk_room = room - self._notes_room

    async def proposals(self, previous: Pack, span: Span, ask: Asker) -> AsyncIterator[Proposal]:
        ledger = Ledger(previous, self._reader)
        for chunk in await asyncio.to_thread(list, chunks(span, self._reader, self._count, self._chunk_room)):
            pack = ledger.pack()
            proposal = await self._consult(pack, chunk, ask)
            await asyncio.to_thread(ledger.witness, chunk.events)
            if proposal:
                ledger.accept(proposal)
                yield proposal

    async def _consult(self, pack: Pack, chunk: Chunk, ask: Asker) -> Proposal | None:
        """The retry has twice the output cap, because a reasoning model may spend the first on thinking."""
        notes = await asyncio.to_thread(self._notes, pack, chunk)
        user = Template(prompt("request")).substitute(pack=notes, transcript=chunk.text)
        read = partial(read_answer, chunk=chunk, pack=pack, reader=self._reader, kinds=self._policy.summarize)
        retry = Ask(self._system, f"{user} {prompt('retry')}", 2 * self._max_out)
        for attempt in (Ask(self._system, user, self._max_out), retry):
            try:
                answer = await ask(attempt)
            except GatewayError as error:
                trouble: GatewayError | str = error
                continue
            if answer.complete and (proposal := await asyncio.to_thread(read, answer.text)):
                return proposal
            trouble = "Its answer was empty." if answer.complete else "Its answer was cut off."
        log.warning("The summariser failed twice, so the pack has only the facts of these steps. %s", trouble)
        return None

    def _notes(self, pack: Pack, chunk: Chunk) -> str:
        """The newest items of each field in turn, while they fit, with the ids by which to change them."""
        ranked = sorted(
            (age, rank, f"{field}: {_note(item)}\n")
            for rank, field in enumerate(_NOTED)
            for age, item in enumerate(reversed(pack.items(field)))
            if item.essential or age < 2
        )
        room = min(self._notes_room, max(int(self._count(chunk.text) * _NOTES_SHARE), _LEAST_NOTES))
        notes = []
        for age, rank, line in ranked:
            if (tokens := self._count(line)) <= room:
                room -= tokens
                notes.append((rank, -age, line))
        return "".join(line for *_, line in sorted(notes))


def _note(item: Item) -> str:
    text = ends(describe(item), 1200)
    return f"(id {item.id}) {text}" if isinstance(item, Identified) else text
