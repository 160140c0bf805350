"""Making a pack fit: first the policy's budgets, which yield to `must_keep`, then the window, which does not.

Each squeeze is a list of moves from the least loss to the greatest, of which the shortest run that fits is made.
"""

import logging
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from gateway.context.pack import language
from gateway.context.pack.fields import FIELDS, Constraint, Departure, Gap, Item, Pack
from gateway.context.pack.rendering import alone, render, wrapped
from gateway.context.pack.text import Count, size_of
from gateway.settings.policy import PackField, Policy

log = logging.getLogger(__name__)

Move = tuple[int, Item | None]
"""The item at this place becomes a shorter one, or leaves."""

_SIZES = (1200, 800, 500, 320, 200, 120, 70)
_PASTE_CHARACTERS = 2000
_PASTE_SIZES = (32_000, 16_000, 8000, 4000, 2000, 1000, 500)
_FRESH = 4
_WORDS_SHARE = 0.65
_OPENING_BYTES_PER_TOKEN = 1.5
"""People set out their terms first, so about a third of the room for words is held for the opening."""
_NOTES: tuple[PackField, ...] = tuple(field for field in FIELDS if field != "user_words")
_GIVES_WAY: tuple[PackField, ...] = (
    "summaries",
    "failed_attempts",
    "interface_contracts",
    "decisions",
    "agreements",
    "artifact_refs",
    "user_words",
    "todo_state",
    "task_goal",
    "hard_constraints",
)


class Budget(Struct, frozen=True):
    """Tokens for the text of the user's messages, and the most that the whole rendered pack may take."""

    words: int
    limit: int


class Fitter:
    def __init__(self, policy: Policy, count: Count) -> None:
        self._policy, self._count = policy, count

    def fit(self, pack: Pack, budget: Budget) -> Pack:
        pack = self._fit_words(pack, min(budget.words, int(budget.limit * _WORDS_SHARE)))
        total = self._policy.budget.total_memory_tokens
        beside_words = budget.limit - self._count(render(pack)) + self._notes_cost(pack)
        pack = self._fit_notes(pack, min(total, beside_words))
        pack = self._force(pack, budget.limit)
        if (cost := self._notes_cost(pack)) > total:
            log.warning(
                "The memory pack's must_keep items take %d tokens, over its budget of %d. "
                "Raise budget.total_memory_tokens in compaction.policy, or keep fewer fields.",
                cost,
                total,
            )
        return pack

    def _notes_cost(self, pack: Pack) -> int:
        return self._count(render(replace(pack, user_words=())))

    def _cost(self, pack: Pack, field: PackField) -> int:
        return self._count(alone(field, pack.items(field)))

    def _within(self, field: PackField, room: int, pack: Pack) -> bool:
        return self._cost(pack, field) <= room

    def _fit_words(self, pack: Pack, room: int) -> Pack:
        def fits(pack: Pack) -> bool:
            return self._count("\n".join(words.text for words in pack.user_words)) <= room

        return pack if fits(pack) else self._squeeze(pack, "user_words", _word_moves(pack, room), fits)

    def _fit_notes(self, pack: Pack, total: int) -> Pack:
        """Each field is cut to its share. What one cannot give up, the others give in their turn."""
        if self._notes_cost(pack) <= total:
            return pack
        needs = {field: self._cost(pack, field) for field in _NOTES}
        for field, share in self._shares(needs, total - self._count(wrapped(pack, ""))).items():
            pack = self._trim(pack, field, partial(self._within, field, share))
        for field in _GIVES_WAY:
            if field in needs:
                pack = self._trim(pack, field, lambda p: self._notes_cost(p) <= total)
        return pack

    def _shares(self, needs: Mapping[PackField, int], total: int) -> dict[PackField, int]:
        """Shares in proportion to the budgets. What a field leaves goes to the others, and last to summaries."""
        weight = self._policy.budget.weight
        story = min(needs["summaries"], int(total * weight("summaries") / sum(map(weight, needs))))
        waiting = sorted(
            needs.keys() - {"summaries"}, key=lambda field: (needs[field] / weight(field), field)
        )
        shares: dict[PackField, int] = {}
        left = total - story
        for at, field in enumerate(waiting):
            shares[field] = min(needs[field], int(left * weight(field) / sum(map(weight, waiting[at:]))))
            left -= shares[field]
        return shares | {"summaries": story + left}

    def _trim(self, pack: Pack, field: PackField, fits: Callable[[Pack], bool]) -> Pack:
        return self._squeeze(pack, field, _note_moves(pack.items(field), field, self._policy), fits)

    def _force(self, pack: Pack, limit: int) -> Pack:
        def fits(pack: Pack) -> bool:
            return self._count(render(pack)) <= limit

        for field in _GIVES_WAY:
            if fits(pack):
                break
            moves = (
                _word_moves(pack, limit // 2)
                if field == "user_words"
                else _evictions(pack.items(field), field)
            )
            pack = self._squeeze(pack, field, moves, fits)
        return pack

    def _squeeze(
        self, pack: Pack, field: PackField, moves: Sequence[Move], fits: Callable[[Pack], bool]
    ) -> Pack:
        if not moves or fits(pack):
            return pack
        kept = field == "user_words" or self._policy.keeps(field)
        needed = bisect_left(
            range(len(moves)), True, key=lambda n: fits(_moved(pack, field, moves[:n], kept))
        )
        return _moved(pack, field, moves[:needed], kept)


def _moved(pack: Pack, field: PackField, moves: Sequence[Move], kept: bool) -> Pack:
    """If the field is `kept`, an essential item that leaves is put on record and pointed to."""
    before = pack.items(field)
    after = dict[int, Item | None](enumerate(before)) | dict(moves)
    pack = pack.holding(field, filter(None, after.values()))
    lost = [item for at, item in enumerate(before) if kept and item.essential and after[at] is None]
    if not lost:
        return pack
    gaps = {gap.field: gap for gap in pack.left_out}
    gap = gaps.get(field, Gap(field, 0, lost[0].entry, ""))
    gaps[field] = replace(gap, count=gap.count + len(lost), last=lost[-1].entry)
    departed = (*pack.departed, *(Departure(field, item.key, "no_room") for item in lost))
    return replace(pack, left_out=tuple(gaps.values()), departed=departed)


def _note_moves(items: Sequence[Item], field: PackField, policy: Policy) -> list[Move]:
    """Old spare items shrink and leave, then fresh ones, and then the essential ones shrink."""
    kept = policy.keeps(field)
    essential = [
        at for at, item in enumerate(items) if (kept and item.essential) or (field, at) == ("task_goal", 0)
    ]
    spare = sorted(set(range(len(items))) - set(essential))
    moves: list[Move] = []
    for group in (spare[:-_FRESH], spare[-_FRESH:]):
        moves += _shrinking(items, group, _SIZES[:-1]) + [(at, None) for at in group]
    return moves + _shrinking(items, essential, _SIZES)


def _shrinking(items: Sequence[Item], places: Sequence[int], sizes: Sequence[int]) -> list[Move]:
    return [(at, less) for size in sizes for at in places if (less := items[at].shrunk(size)) != items[at]]


def _evictions(items: Sequence[Item], field: PackField) -> list[Move]:
    """The oldest first, but rules that were taken back before those in force, and never the request."""
    places = range(field == "task_goal", len(items))
    return [(at, None) for at in sorted(places, key=lambda at: not _retired(items[at]))]


def _retired(item: Item) -> bool:
    return isinstance(item, Constraint) and item.retired_by is not None


def _word_moves(pack: Pack, room: int) -> list[Move]:
    """Pastes shrink. Then messages leave, those least likely to hold a standing instruction first."""
    said = pack.user_words
    pastes = [at for at, words in enumerate(said) if words.shortened or len(words.text) > _PASTE_CHARACTERS]
    reach = accumulate(min(size_of(words.text), _PASTE_CHARACTERS) for words in said)
    opening = sum(size <= room * _OPENING_BYTES_PER_TOKEN for size in reach)
    rules = {rule.text for rule in pack.hard_constraints}

    def worth(at: int) -> tuple[int, int]:
        words = said[at]
        if words.text in rules or (language.is_small_talk(words.text) and not words.about):
            return 0, at
        if at < opening:
            return 4, -at
        if at >= len(said) - _FRESH:
            return 3, at
        return 2 if words.about or language.sounds_lasting(words.text) else 1, at

    return _shrinking(said, pastes, _PASTE_SIZES) + [(at, None) for at in sorted(range(len(said)), key=worth)]
