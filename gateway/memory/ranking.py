"""Which passages answer a question best. Passages that follow each other have ids that do."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

_REACH = {-2: 0.4, -1: 0.5, 1: 0.6, 2: 0.5}
"""What a word is worth to the passage this far after it. An answer seldom repeats its question."""
_TOOL_WEIGHT = 0.6
_NAMED_WEIGHT = 1.3
_SUBSTANCE = 0.1
_FULL_LENGTH = 200
"""A passage shorter than this, such as "Thanks!", has less to tell, and loses by the power `_SUBSTANCE`."""
_MEANING = 0.4
_UNRELATED = 0.25
"""The similarity below which a passage needs a word of the question to be found."""


class Term(Struct, frozen=True):
    """`count` passages have it, and `holders` are the candidates among them."""

    count: int
    holders: Collection[int]


class Candidate(Struct, frozen=True, kw_only=True):
    in_talk: bool
    """It may answer the passage before it. Notes merely stand next to each other."""
    from_tool: bool
    named: bool
    """The question names the speaker or subject that it opens with."""
    length: int
    similarity: float | None

    @property
    def weight(self) -> float:
        substance = math.pow(min(self.length / _FULL_LENGTH, 1), _SUBSTANCE)
        return substance * (_TOOL_WEIGHT if self.from_tool else _NAMED_WEIGHT if self.named else 1)


def around(ids: Iterable[int]) -> set[int]:
    return {each + offset for each in ids for offset in (0, *_REACH)}


def rank(candidates: Mapping[int, Candidate], terms: Sequence[Term], total: int) -> list[tuple[int, float]]:
    """Ids with their scores, the best first, and of equals the newest."""
    words, meanings = _by_words(terms, total), _by_meaning(candidates)
    held = {each for term in terms for each in term.holders}
    scores = []
    for each, candidate in candidates.items():
        if each in held or (candidate.in_talk and each in words) or (candidate.similarity or 0) > _UNRELATED:
            own = words.get(each, 0)
            # What has no vector, such as tool output, is judged by its words alone.
            meaning = own if candidate.from_tool else meanings.get(each, 0)
            scores.append((candidate.weight * (own + _MEANING * (meaning - own) if meanings else own), each))
    return [(each, score) for score, each in sorted(scores, reverse=True)]


def _by_words(terms: Sequence[Term], total: int) -> dict[int, float]:
    """Each term counts once, by its rarity and by how near it stands. The best passage gets 1."""
    scores: dict[int, float] = defaultdict(float)
    for term in terms:
        nearness: dict[int, float] = {}
        for offset, weight in sorted([*_REACH.items(), (0, 1)], key=lambda pair: pair[1]):
            nearness |= {each + offset: weight for each in term.holders}
        rarity = math.log(1 + (max(total - term.count, 0) + 0.5) / (term.count + 0.5))
        for each, weight in nearness.items():
            scores[each] += rarity * weight
    best = max(scores.values(), default=1)
    return {each: score / best for each, score in scores.items()}


def _by_meaning(candidates: Mapping[int, Candidate]) -> dict[int, float]:
    """Stretched to run from 0 to 1, since each model has a range of its own."""
    known = {each: c.similarity for each, c in candidates.items() if c.similarity is not None}
    low, high = min(known.values(), default=0), max([_UNRELATED, *known.values()])
    return {each: (value - low) / (high - low) if high > low else 1 for each, value in known.items()}
