"""Choosing which bulky blocks give way to stubs. Pure, and it blocks."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from gateway.context.history import Line, weight
from gateway.context.stubs import SMALLEST, Bulk, bulky
from gateway.context.tokens import Tokenizer
from gateway.transcripts.entries import Stub

_BULKY = 2000
_RECENT_STEPS = 4


class Pruning(Struct, frozen=True):
    stubs: tuple[Stub, ...] = ()
    saved: int = 0


def old(lines: Sequence[Line], tokenizer: Tokenizer) -> Pruning:
    """Bulky results and arguments that the model has had a few steps to use."""
    roles = pairwise(["user", *(line.item.facts.role for line in lines)])
    steps = [index for index, (before, role) in enumerate(roles) if role == "assistant" != before]
    end = steps[-_RECENT_STEPS] if len(steps) >= _RECENT_STEPS else 0
    return _down_to(SMALLEST, bulky(lines[:end], tokenizer, _BULKY, talk=False))


def squeezed(lines: Sequence[Line], tokenizer: Tokenizer, room: int, *, talk: bool = False) -> Pruning:
    """Bring `lines` down to `room`, largest blocks first. Text gives way only with `talk`, and last."""
    excess = weight(lines) - room
    pruning = _shed(excess, bulky(lines, tokenizer, 2 * SMALLEST, talk=False))
    if talk and pruning.saved < excess:
        return _shed(excess, bulky(lines, tokenizer, 2 * SMALLEST, talk=True))
    return pruning


def _shed(excess: int, blocks: Sequence[Bulk]) -> Pruning:
    """Find the one size to which the largest blocks must shrink to save `excess`."""
    sizes = sorted((bulk.tokens for bulk in blocks), reverse=True)
    total, level = 0, 0
    for count, (size, smaller) in enumerate(pairwise([*sizes, 0]), start=1):
        total += size
        if (level := (total - excess) // count) >= smaller:
            break
    return _down_to(max(level, SMALLEST), blocks)


def _down_to(level: int, blocks: Sequence[Bulk]) -> Pruning:
    larger = [bulk for bulk in blocks if bulk.tokens > level]
    return Pruning(tuple(bulk.stub(level) for bulk in larger), sum(bulk.tokens - level for bulk in larger))
