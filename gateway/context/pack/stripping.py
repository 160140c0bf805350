"""A span as a summariser reads it: all the talk, what each call did, and little of the bulk."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import assert_never

from msgspec import Struct

from gateway.context.pack.events import Acted, Event, Reader, Recapped, Replied, Span, Spoke
from gateway.context.pack.text import Count, ends, gist, inert, size_of

_KEPT = 0.28
"""The part of a span that is left, unless the talk alone is more."""
_SIZES = range(60, 8000, 20)
_LONGEST_TALK = 12_000
_TESTS = r"(?i)test|spec|check|lint|build"


class Chunk(Struct, frozen=True):
    text: str
    events: tuple[Event, ...]


class _Piece(Struct, frozen=True):
    """Bulk is given room in proportion to its `weight`. Text without one stays whole."""

    text: str
    weight: float = 0

    def size(self, unit: int) -> int:
        return min(len(self.text), int(self.weight * unit)) if self.weight else len(self.text)

    def shown(self, unit: int) -> str:
        return gist(self.text, int(self.weight * unit)) if self.weight else self.text


def chunks(span: Span, reader: Reader, count: Count, room: int) -> Iterator[Chunk]:
    """The stripped and redacted span, cut between steps into chunks of at most `room` tokens."""
    steps = list(reader.steps(span))
    pieces = [[piece for event in step for piece in _pieces(event, reader)] for step in steps]
    unit = _unit([piece for step in pieces for piece in step], _KEPT * _bulk(span))
    texts: list[str] = []
    events: list[Event] = []
    used = 0
    for step, parts in zip(steps, pieces, strict=True):
        text = clipped("".join(piece.shown(unit) for piece in parts), count, room)
        tokens = count(text)
        if events and used + tokens > room:
            yield Chunk("".join(texts), tuple(events))
            texts, events, used = [], [], 0
        texts.append(text)
        events += step
        used += tokens
    if events:
        yield Chunk("".join(texts), tuple(events))


def clipped(text: str, count: Count, room: int) -> str:
    """The two ends of `text`, in at most `room` tokens."""
    while (tokens := count(text)) > room and size_of(text) > 16:
        text = ends(text, int(size_of(text) * 0.9 * room / tokens))
    return text


def _bulk(span: Span) -> int:
    return sum(
        len(message.text)
        + sum(len(call.arguments) for call in message.calls)
        + sum(len(result.text) for result in message.results)
        for message in (record.message for record in span)
    )


def _unit(pieces: Sequence[_Piece], target: float) -> int:
    """The size for bulk of weight 1 at which the whole comes to `target`."""
    over = bisect_left(_SIZES, True, key=lambda unit: sum(piece.size(unit) for piece in pieces) > target)
    return _SIZES[max(over - 1, 0)]


def _pieces(event: Event, reader: Reader) -> list[_Piece]:
    entry = event.record.id
    match event:
        case Spoke(_, words):
            about = f"(in answer to: {inert(words.about)})\n" if words.about else ""
            return [_Piece(f"{about}<user {entry}>{ends(words.text, _LONGEST_TALK)}</user>\n")]
        case Replied(_, text) | Recapped(_, text):
            text = ends(inert(reader.clean(text, entry)), _LONGEST_TALK)
            return [_Piece(f"<assistant {entry}>{text}</assistant>\n")]
        case Acted(_, outcome):
            command, detail, output = (
                inert(reader.clean(text, entry)) for text in (outcome.command, outcome.detail, outcome.output)
            )
            return [
                _Piece(f"<tool failed={event.attempt}>" if outcome.failed else "<tool>"),
                _Piece(command, 2),
                _Piece(f": {detail}" if detail else "", 2 if outcome.kind in ("plan", "todos") else 0.5),
                _Piece(" => "),
                _Piece(output, _worth(event)),
                _Piece("</tool>\n"),
            ]
        case _:
            assert_never(event)


def _worth(event: Acted) -> float:
    """Errors and test results say the most. A file can be read again, and a receipt says nothing."""
    outcome = event.outcome
    if outcome.failed:
        return 4
    if outcome.kind in ("shell", "script"):
        return 2 if re.search(_TESTS, outcome.command) else 1
    return {None: 1.5, "read": 0.5}.get(outcome.kind, 0.2)
