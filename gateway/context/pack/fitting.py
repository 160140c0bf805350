"""Making a pack fit: first the budgets, which yield to `must_keep`, then the window, which does not.

The notes are all fields but the user's words. They are measured as if the words had already left, so that
their budget holds either way.
"""

import logging
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from msgspec import Struct

from gateway.context.pack import moves
from gateway.context.pack.fields import Pack
from gateway.context.pack.rendering import alone, render, wrapped
from gateway.context.pack.text import Count
from gateway.settings.policy import PackField, Policy

log = logging.getLogger(__name__)

Fits = Callable[[Pack], bool]

_WORDS_SHARE = 0.65
_SUGGESTED_RULES_SHARE = 0.12
"""Of the limit. A model that takes every sentence for a rule must not push out what code has found."""
_POINTER = 40

_LESSER: tuple[PackField, ...] = (
    "summaries",
    "failed_attempts",
    "interface_contracts",
    "decisions",
    "agreements",
)
_NOTES: tuple[PackField, ...] = (*_LESSER, "artifact_refs", "todo_state", "task_goal", "hard_constraints")
"""In the order in which they give way."""


class Budget(Struct, frozen=True):
    """Tokens for the text of the user's messages, and the most that the whole rendered pack may take."""

    words: int
    limit: int


class Fitter:
    def __init__(self, policy: Policy, count: Count, budget: Budget) -> None:
        self._policy, self._count = policy, count
        self._total, self._limit = policy.budget.total_memory_tokens, budget.limit
        self._words = min(budget.words, int(budget.limit * _WORDS_SHARE))

    def fit(self, pack: Pack) -> Pack:
        pack = self._fit_window(self._fit_notes(self._fit_words(pack)))
        if (cost := self._notes_cost(pack)) > self._total:
            log.warning(
                "The memory pack's must_keep items take %d tokens, over its budget of %d. "
                "Raise budget.total_memory_tokens in compaction.policy, or keep fewer fields.",
                cost,
                self._total,
            )
        return pack

    def _fit_words(self, pack: Pack) -> Pack:
        """Pastes shrink to the words' own budget. Before a message leaves, it borrows from the notes'."""

        def fits(pack: Pack) -> bool:
            return self._count("\n".join(words.text for words in pack.user_words)) <= self._words

        def fits_on_loan(pack: Pack) -> bool:
            return fits(pack) or self._within(min(self._words + self._total, self._limit), pack)

        pack = self._squeeze(pack, "user_words", moves.shortening_pastes(pack), fits)
        if fits_on_loan(pack):
            return pack
        return self._squeeze(pack, "user_words", moves.evicting_words(pack, self._words), fits_on_loan)

    def _fit_notes(self, pack: Pack) -> Pack:
        """Each field is cut to its share. What one cannot give up, the others give in their turn."""
        cost = self._notes_cost(pack)
        room = min(self._total, self._limit - self._count(render(pack)) + cost)
        if cost <= room:
            return pack
        for field, share in self._shares(pack, _NOTES, room - self._count(wrapped(pack, ""))).items():
            pack = self._trim(pack, field, partial(self._field_within, field, share))
        for field in _NOTES:
            pack = self._trim(pack, field, lambda pack: self._notes_cost(pack) <= room)
        return pack

    def _fit_window(self, pack: Pack) -> Pack:
        """The lesser fields share what the others leave. If that is nothing, the others give way in turn."""
        fits = partial(self._within, self._limit)
        if fits(pack):
            return pack
        greater = reduce(lambda pack, field: pack.holding(field, ()), _LESSER, pack)
        room = max(self._limit - self._count(render(greater)) - _POINTER, 0)
        for field, share in self._shares(pack, _LESSER, room).items():
            pack = self._evict(pack, field, partial(self._field_within, field, share))
        for field in _LESSER:
            pack = self._evict(pack, field, fits)
        suggested = moves.evicting_suggested_rules(pack)
        pack = self._squeeze(pack, "hard_constraints", suggested, lambda p: fits(p) or self._few_suggested(p))
        pack = self._evict(pack, "artifact_refs", fits)
        pack = self._squeeze(pack, "user_words", moves.evicting_words(pack, self._words), fits)
        for field in _NOTES:
            pack = self._evict(pack, field, fits)
        return pack

    def _shares(self, pack: Pack, fields: Sequence[PackField], room: int) -> Mapping[PackField, int]:
        """Shares in proportion to the budgets. What one leaves goes to the others, and last to summaries."""
        weight = self._policy.budget.weight
        needs = {field: self._count(alone(field, pack.items(field))) for field in fields}
        story = min(needs.pop("summaries"), int(room * weight("summaries") / sum(map(weight, fields))))
        waiting = sorted(needs, key=lambda field: needs[field] / weight(field))
        shares: dict[PackField, int] = {}
        left = room - story
        for at, field in enumerate(waiting):
            shares[field] = min(needs[field], int(left * weight(field) / sum(map(weight, waiting[at:]))))
            left -= shares[field]
        return shares | {"summaries": story + left}

    def _trim(self, pack: Pack, field: PackField, fits: Fits) -> Pack:
        return self._squeeze(pack, field, moves.trimming(pack, field, kept=self._policy.keeps(field)), fits)

    def _evict(self, pack: Pack, field: PackField, fits: Fits) -> Pack:
        return self._squeeze(pack, field, moves.evicting(pack, field), fits)

    def _squeeze(self, pack: Pack, field: PackField, steps: Sequence[moves.Move], fits: Fits) -> Pack:
        """The pack after the shortest run of `steps` that `fits`, or after all of them."""
        if not steps or fits(pack):
            return pack
        after = partial(moves.moved, pack, field, kept=field == "user_words" or self._policy.keeps(field))
        return after(steps[: bisect_left(range(len(steps)), True, key=lambda n: fits(after(steps[:n])))])

    def _notes_cost(self, pack: Pack) -> int:
        return self._count(render(pack.holding("user_words", ())))

    def _within(self, room: int, pack: Pack) -> bool:
        return self._count(render(pack)) <= room

    def _field_within(self, field: PackField, room: int, pack: Pack) -> bool:
        return self._count(alone(field, pack.items(field))) <= room

    def _few_suggested(self, pack: Pack) -> bool:
        suggested = tuple(rule for rule in pack.hard_constraints if rule.found_by == "model")
        return self._count(alone("hard_constraints", suggested)) <= self._limit * _SUGGESTED_RULES_SHARE
