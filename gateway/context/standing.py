"""Which of a client's standing material outlives a cut. Everything here blocks."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile

from gateway import clients
from gateway.context.history import Line
from gateway.context.tokens import Tokenizer
from gateway.context.view import View
from gateway.dialects import codec_for
from gateway.transcripts.entries import CompactionEntry, RevisionEntry, Standing


def carried(view: View, leaving: Sequence[Line], tokenizer: Tokenizer, room: int) -> tuple[Standing, ...]:
    """All that opened the history, and the latest update of each piece, newest first while `room` lasts."""
    split = len(list(takewhile(partial(_opens, view), leaving)))
    pieces = [*(view.cut.standing if view.cut else ())]
    pieces += (*_found(leaving[:split], opening=True), *_found(leaving[split:], opening=False))
    opening = [piece for piece in pieces if piece.opening]
    said = {bytes(piece.message) for piece in opening}
    slots: set[str] = set()
    updates: list[Standing] = []
    for piece in reversed(pieces):
        if not piece.opening and piece.slot not in slots and bytes(piece.message) not in said:
            tokens = weigh([piece], tokenizer)
            if tokens <= room:
                updates.append(piece)
                room -= tokens
        slots.add(piece.slot)
    return (*opening, *reversed(updates))


def weigh(pieces: Sequence[Standing], tokenizer: Tokenizer) -> int:
    return sum(tokenizer.message(codec_for(piece.dialect).decode(piece.message)) for piece in pieces)


def _opens(view: View, line: Line) -> bool:
    """A client opens its history before the first reply, and anew after its own compaction or a hand-over."""
    pinned_early = isinstance(view.cut, RevisionEntry) and view.branch.messages[0].parent_id is None
    if view.branch.cut is None or pinned_early:
        return line.item.facts.role != "assistant"
    anew = isinstance(view.cut, CompactionEntry) and view.cut.reason in ("client", "resume")
    return anew and all(node.position < view.branch.cut.position for node in line.nodes[:1])


def _found(lines: Sequence[Line], *, opening: bool) -> Iterator[Standing]:
    for item in (line.item for line in lines):
        for part in clients.standing(item.decode()) if item.facts.standing else ():
            for native in codec_for(item.dialect).encode([part.message]):
                yield Standing(part.slot, item.dialect, native, opening)
