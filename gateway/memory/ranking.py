"""Which passages answer a question best. Passages that follow each other have ids that do."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

_REACH = {-2: 0.4, -1: 0.5, 1: 0.6, 2: 0.5}
"""What a word is worth to the passage this far after it. An answer seldom repeats its question."""
_TOOL_WEIGHT = 0.6
_LABEL_BONUS = 0.3
_MEANING = 0.4
_UNRELATED = 0.25
"""The similarity below which a passage needs a word of the question to be found."""


class Term(Struct, frozen=True):
    """`count` passages have it. `holders` are the candidates among them, and the `labelled` open with it."""

    count: int
    holders: Collection[int]
    labelled: Collection[int]


class Candidate(Struct, frozen=True):
    """`in_talk` says that it may answer the passage before it. Notes merely stand next to each other."""

    in_talk: bool
    from_tool: bool


def around(ids: Iterable[int]) -> set[int]:
    return {each + offset for each in ids for offset in (0, *_REACH)}


def rank(
    candidates: Mapping[int, Candidate], terms: Sequence[Term], total: int, similar: Mapping[int, float]
) -> list[tuple[int, float]]:
    """Ids with their scores, the best first, and of equals the newest."""
    words = _by_words(terms, total)
    best = max(words.values(), default=1)
    closest = max([_UNRELATED, *similar.values()])
    held = {each for term in terms for each in term.holders}
    labelled = {each for term in terms for each in term.labelled}
    scores = []
    for each, candidate in candidates.items():
        meaning = similar.get(each, 0)
        if each in held or meaning > _UNRELATED or (candidate.in_talk and each in words):
            score = (1 - _MEANING) * words.get(each, 0) / best + _MEANING * max(meaning, 0) / closest
            score *= (_TOOL_WEIGHT if candidate.from_tool else 1) * (1 + _LABEL_BONUS * (each in labelled))
            scores.append((score, each))
    return [(each, score) for score, each in sorted(scores, reverse=True)]


def _by_words(terms: Sequence[Term], total: int) -> dict[int, float]:
    """Each term counts once, by its rarity and by how near it stands."""
    scores: dict[int, float] = defaultdict(float)
    for term in terms:
        nearness: dict[int, float] = {}
        for offset, weight in sorted([*_REACH.items(), (0, 1)], key=lambda pair: pair[1]):
            nearness |= {each + offset: weight for each in term.holders}
        rarity = math.log(1 + (max(total - term.count, 0) + 0.5) / (term.count + 0.5))
        for each, weight in nearness.items():
            scores[each] += rarity * weight
    return scores
