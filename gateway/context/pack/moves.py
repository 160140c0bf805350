"""The ways in which a field can give up room, each as a list from the least loss to the greatest."""

from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from gateway.context.pack import language
from gateway.context.pack.fields import Constraint, Departure, Gap, Item, Pack
from gateway.context.pack.text import size_of
from gateway.settings.policy import PackField

Move = tuple[int, Item | None]
"""The item at this place becomes a shorter one, or leaves."""

_SIZES = (1200, 800, 500, 320, 200, 120, 70)
_PASTE_CHARACTERS = 2000
_PASTE_SIZES = (32_000, 16_000, 8000, 4000, 2000, 1000, 500)
_FRESH = 4
_OPENING_BYTES_PER_TOKEN = 1.5
"""People set out their terms first, so about a third of the room for words is held for the opening."""


def moved(pack: Pack, field: PackField, moves: Sequence[Move], *, kept: bool) -> Pack:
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


def trimming(pack: Pack, field: PackField, *, kept: bool) -> list[Move]:
    """Old spare items shrink and leave, then fresh ones, and then the essential ones shrink."""
    items = pack.items(field)
    spare = [at for at in _may_leave(pack, field) if not (kept and items[at].essential)]
    essential = sorted(set(range(len(items))).difference(spare))
    moves: list[Move] = []
    for group in (spare[:-_FRESH], spare[-_FRESH:]):
        moves += _shrinking(items, group, _SIZES[:-1]) + [(at, None) for at in group]
    return moves + _shrinking(items, essential, _SIZES)


def evicting(pack: Pack, field: PackField) -> list[Move]:
    """The oldest first, but rules that were taken back before those in force."""
    items = pack.items(field)
    return [(at, None) for at in sorted(_may_leave(pack, field), key=lambda at: not _retired(items[at]))]


def evicting_suggested_rules(pack: Pack) -> list[Move]:
    """The newest first, since their messages are the likeliest to be in the pack still."""
    rules = list(enumerate(pack.hard_constraints))
    return [(at, None) for at, rule in reversed(rules) if rule.found_by == "model"]


def shortening_pastes(pack: Pack) -> list[Move]:
    said = pack.user_words
    pastes = [at for at, words in enumerate(said) if words.shortened or len(words.text) > _PASTE_CHARACTERS]
    return _shrinking(said, pastes, _PASTE_SIZES)


def evicting_words(pack: Pack, room: int) -> list[Move]:
    """First the messages that are least likely to hold a standing instruction found nowhere else."""
    said = pack.user_words
    reach = accumulate(size_of(words.text) for words in said)
    opening = sum(size <= room * _OPENING_BYTES_PER_TOKEN for size in reach)
    rules = {rule.text for rule in pack.hard_constraints if rule.found_by == "code"}

    def worth(at: int) -> tuple[int, int]:
        words = said[at]
        if words.text in rules or (language.is_small_talk(words.text) and not words.about):
            return 0, at
        if at < opening:
            return 4, -at
        if at >= len(said) - _FRESH:
            return 3, at
        return 2 if words.about or language.sounds_lasting(words.text) else 1, at

    return [(at, None) for at in sorted(range(len(said)), key=worth)]


def _may_leave(pack: Pack, field: PackField) -> range:
    """Every place but that of the first request."""
    return range(1 if field == "task_goal" else 0, len(pack.items(field)))


def _shrinking(items: Sequence[Item], places: Sequence[int], sizes: Sequence[int]) -> list[Move]:
    return [(at, less) for size in sizes for at in places if (less := items[at].shrunk(size)) != items[at]]


def _retired(item: Item) -> bool:
    return isinstance(item, Constraint) and item.retired_by is not None
