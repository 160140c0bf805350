"""What a summariser may add to a pack, and how its answer is held to the transcript.

An answer is untrusted. Quotes are replaced by the user's own whole sentences or dropped, every list and text
has a bound, and a malformed item costs only itself.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import json_repair
from msgspec import Struct, ValidationError, convert

from gateway.clients.tools import status_of
from gateway.context.pack import language, retraction
from gateway.context.pack.events import Reader, Spoke
from gateway.context.pack.fields import Contract, Decision, Pack, Quote, Summary, Todo
from gateway.context.pack.rendering import prompt
from gateway.context.pack.stripping import Chunk
from gateway.context.pack.text import ends, fingerprint, fold, head, one_line, size_of
from gateway.settings.policy import SummaryKind

T = TypeVar("T")

_MOST_ITEMS = 10
_MOST_CONSTRAINTS = 20
_MOST_GOALS = 2
_ITEM = 320
_STORY = 2000
_ASIDE = 600
_LONGEST_ANSWER = 100_000
_SHORTEST_FRAGMENT = 8


class Retirement(Struct, frozen=True):
    constraint: str
    by: Quote


class Explanation(Struct, frozen=True):
    failure: str
    reason: str
    resolved: bool


class Ruling(Struct, frozen=True):
    decision: Decision
    replaces: str


class Proposal(Struct, frozen=True):
    """The changes that one chunk calls for. `entries` are the chunk's, in order."""

    entries: tuple[str, ...]
    goals: tuple[Quote, ...] = ()
    constraints: tuple[Quote, ...] = ()
    retirements: tuple[Retirement, ...] = ()
    rulings: tuple[Ruling, ...] = ()
    todos: tuple[Todo, ...] = ()
    contracts: tuple[Contract, ...] = ()
    explanations: tuple[Explanation, ...] = ()
    summaries: tuple[Summary, ...] = ()


class _Claim(Struct, frozen=True):
    """Any item of an answer. Which keys matter depends on the list that it is in."""

    entry: str = ""
    id: str | int = ""
    quote: str = ""
    constraint: str = ""
    decision: str = ""
    reason: str = ""
    replaces: str = ""
    content: str = ""
    status: str = ""
    blocked_by: tuple[str | int, ...] = ()
    name: str = ""
    request: str = ""
    response: str = ""
    errors: str | tuple[str, ...] = ""
    resolved: bool = False


def read_answer(
    text: str, chunk: Chunk, pack: Pack, reader: Reader, kinds: Sequence[SummaryKind]
) -> Proposal | None:
    """The proposal in a summariser's answer about `chunk`, or None if it says nothing."""
    answer = _Answer(_document(text), chunk, reader)
    proposal = Proposal(
        entries=tuple(answer.times),
        goals=_first(_MOST_GOALS, answer.quotes("goal_changes")),
        constraints=_first(_MOST_CONSTRAINTS, answer.quotes("constraints")),
        retirements=_first(_MOST_ITEMS, answer.retirements(pack)),
        rulings=_first(_MOST_ITEMS, answer.rulings()),
        todos=_first(_MOST_ITEMS, answer.todos(pack)),
        contracts=_first(_MOST_ITEMS // 2, answer.contracts()),
        explanations=tuple(answer.explanations()),
        summaries=tuple(answer.summaries(kinds)),
    )
    return None if proposal == Proposal(proposal.entries) else proposal


def _first(most: int, items: Iterator[T]) -> tuple[T, ...]:
    return tuple(islice(items, most))


def _document(answer: str) -> dict[str, Any]:
    """The JSON object in an answer. A weak model writes prose, which is then its summary."""
    text = re.sub(r"(?s)\A\s*<think>.*?(?:</think>|\Z)", "", answer)[:_LONGEST_ANSWER].strip()
    lists = "summary|summaries|goal_changes|constraints|retired|decisions|todos|contracts|failures"
    start = re.search(rf"""\A(?:```\w*\s*)?(?=\{{|\[\s*[\]{{])|(?=\{{\s*["']?(?:{lists})["']?\s*:)""", text)
    if not start:
        return {"summaries": text}
    with suppress(ValueError, RecursionError):
        parsed = json_repair.loads(text[start.end() :])
        for document in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(document, dict):
                return document
    return {}


class _Answer:
    def __init__(self, document: dict[str, Any], chunk: Chunk, reader: Reader) -> None:
        self._document, self._reader = document, reader
        self.times = {event.record.id: event.record.timestamp for event in chunk.events}
        self._start, self._end = chunk.events[0].record.id, chunk.events[-1].record.id
        self._said = [
            (fold(sentence), Quote(sentence, event.record.timestamp, entry=event.record.id))
            for event in chunk.events
            if isinstance(event, Spoke)
            for sentence in language.sentences(event.words.text)
        ]

    def quotes(self, name: str) -> Iterator[Quote]:
        for claim in self._claims(name):
            yield from (self._said[at][1] for at in self._places(claim.quote))

    def retirements(self, pack: Pack) -> Iterator[Retirement]:
        for claim in self._claims("retired"):
            for at in islice(self._places(claim.quote), 1):
                by = self._said[at][1]
                older = [
                    r
                    for r in pack.hard_constraints
                    if r.entry not in self.times and r.timestamp <= by.timestamp
                ]
                for rule in (*older, *(quote for _, quote in self._said[:at])):
                    if _quotes(claim.constraint, fold(rule.text)) and retraction.could_take_back(
                        by.text, rule.text
                    ):
                        yield Retirement(rule.text, by)
                        break

    def rulings(self) -> Iterator[Ruling]:
        for claim in self._claims("decisions"):
            if text := self._text(claim.decision):
                entry = self._entry(claim)
                reason, date = self._text(claim.reason), self.times[entry][:10]
                yield Ruling(Decision(fingerprint(text), text, reason, date, entry=entry), claim.replaces)

    def todos(self, pack: Pack) -> Iterator[Todo]:
        """A new todo is known by its words, because a model numbers its own from 1 every time."""
        ids = {todo.id: todo.id for todo in pack.todo_state}
        claims = [(claim, self._text(claim.content)) for claim in self._claims("todos")]
        ids = {str(claim.id): fingerprint(text) for claim, text in claims if claim.id and text} | ids
        for claim, text in claims:
            if name := ids.get(str(claim.id)) or (text and fingerprint(text)):
                after = tuple(ids.get(str(one)) or self._text(str(one), 80) for one in claim.blocked_by[:4])
                yield Todo(name, status_of(claim.status), text, "model", after, entry=self._entry(claim))

    def contracts(self) -> Iterator[Contract]:
        for claim in self._claims("contracts"):
            errors = claim.errors if isinstance(claim.errors, str) else "; ".join(claim.errors)
            if name := self._text(claim.name, 100):
                request, response = self._text(claim.request), self._text(claim.response)
                yield Contract(name, request, response, self._text(errors), entry=self._entry(claim))

    def explanations(self) -> Iterator[Explanation]:
        for claim in self._claims("failures"):
            yield Explanation(str(claim.id), self._text(claim.reason, _ITEM // 2), claim.resolved)

    def summaries(self, kinds: Sequence[SummaryKind]) -> Iterator[Summary]:
        given = self._document.get("summaries") or self._document.get("summary")
        texts = given if isinstance(given, dict) else {"conversation_history": given}
        for kind in kinds:
            if isinstance(text := texts.get(kind), str) and text.strip() and not _parroted(text):
                size = _STORY if kind == "conversation_history" else _ASIDE
                text = ends(one_line(self._reader.clean(text, self._end)), size)
                yield Summary(kind, text, self._end, self.times[self._end], entry=self._start)

    def _claims(self, name: str) -> Iterator[_Claim]:
        items = self._document.get(name)
        for item in items[:100] if isinstance(items, list) else ():
            given = item if isinstance(item, dict) else {"quote": item, "decision": item, "content": item}
            with suppress(ValidationError, UnicodeError):
                yield convert({key: value for key, value in given.items() if value}, _Claim, strict=False)

    def _places(self, quote: str) -> Iterator[int]:
        """Where the user said the sentences of `quote`. A fragment stands for its whole sentence."""
        latest_first = range(len(self._said) - 1, -1, -1)
        for part in language.sentences(quote)[:4]:
            folded = fold(part)
            exact = [at for at in latest_first if self._said[at][0] == folded]
            yield from exact[:1] or islice((at for at in latest_first if _quotes(part, self._said[at][0])), 1)

    def _entry(self, claim: _Claim) -> str:
        return claim.entry if claim.entry in self.times else self._end

    def _text(self, text: str, size: int = _ITEM) -> str:
        return "" if _parroted(text) else head(one_line(self._reader.clean(text, self._end)), size)


def _parroted(text: str) -> bool:
    """A weak model may hand back the form that it was asked to fill in."""
    return len(text) > 20 and any(text in prompt(name) for name in ("summarise", "summary-kinds"))


def _quotes(fragment: str, folded_sentence: str) -> bool:
    fragment = fold(fragment)
    return fragment == folded_sentence or (
        size_of(fragment) >= _SHORTEST_FRAGMENT and fragment in folded_sentence
    )
