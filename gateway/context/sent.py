"""A history as a client sent it. What it shares with the last time is hashed, and nothing more."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, count, repeat
from operator import ne
from typing import overload

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from gateway.cache import Cache
from gateway.context.items import Facts, Item, Reader
from gateway.context.tokens import Tokenizer
from gateway.conversation.wire import Dialect
from gateway.threads import in_slices

Hashes = tuple[int, ...]

_OPENING = 4
"""This many messages tell one conversation from another, or else cost only the shortcut."""


def chain(facts: Iterable[Facts], solid: int = 0, last: int = 0) -> list[Hashes]:
    """Each message's hashes. Every block's is seeded with the one before, so it stands for a whole history.

    An aside gets one of its own, on which later blocks do not depend.
    """
    chained = []
    for each in facts:
        hashes = [solid := xxh3_64_intdigest(mark, solid) for mark in each.marks]
        last = solid if hashes else xxh3_64_intdigest(each.meaning, last)
        chained.append(tuple(hashes) or (last,))
    return chained


class Trail(Struct, frozen=True):
    """What is known of each message. `digests[n]` and `sizes[n]` stand for the first `n` together."""

    facts: list[Facts] = []
    hashes: list[Hashes] = []
    digests: Sequence[int] = (0,)
    sizes: Sequence[int] = (0,)

    def then(self, kept: int, facts: Sequence[Facts]) -> "Trail":
        """The first `kept` messages, followed by others."""
        solid = next((self.hashes[n][-1] for n in reversed(range(kept)) if self.facts[n].marks), 0)
        hashes = chain(facts, solid, self.hashes[kept - 1][-1] if kept else 0)
        digests = accumulate(
            facts,
            lambda before, each: xxh3_64_intdigest(each.digest, before),
            initial=self.digests[kept],
        )
        sizes = accumulate((each.size for each in facts), initial=self.sizes[kept])
        return Trail(
            [*self.facts[:kept], *facts],
            self.hashes[:kept] + hashes,
            [*self.digests[:kept], *digests],
            [*self.sizes[:kept], *sizes],
        )


class Sent(Sequence[Item]):
    """Its items are made only when they are asked for."""

    def __init__(self, dialect: Dialect, natives: Sequence[Raw], trail: Trail) -> None:
        self._dialect = dialect
        self._natives = natives
        self.trail = trail

    @classmethod
    def of(cls, items: Sequence[Item]) -> "Sent":
        if isinstance(items, Sent):
            return items
        dialect = items[0].dialect if items else Dialect.CHAT
        return cls(dialect, [item.native for item in items], Trail().then(0, [item.facts for item in items]))

    def __len__(self) -> int:
        return len(self._natives)

    def __iter__(self) -> Iterator[Item]:
        return map(Item, repeat(self._dialect), self._natives, self.trail.facts)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return list(map(Item, repeat(self._dialect), self._natives[index], self.trail.facts[index]))
        return Item(self._dialect, self._natives[index], self.trail.facts[index])


class HistoryReader(Reader):
    """A reader that also remembers whole histories."""

    def __init__(self, tokenizer: Tokenizer, facts_bytes: int, history_bytes: int) -> None:
        super().__init__(tokenizer, facts_bytes)
        self._known: Cache[tuple[object, ...], tuple[list[int], Trail]] = Cache(history_bytes)

    async def follow(self, dialect: Dialect, natives: Sequence[Raw]) -> Sent:
        keys = list(map(xxh3_128_intdigest, natives))
        name = (dialect, *keys[:_OPENING])
        known, trail = self._known.get(name) or ([], Trail())
        shared = next(compress(count(), map(ne, keys, known)), min(len(keys), len(known)))
        trail = trail if shared < len(keys) else trail.then(shared, ())
        async for some in in_slices(natives[shared:]):
            trail = trail.then(shared, [item.facts for item in await self.read(dialect, some)])
            shared += len(some)
        if len(keys) >= _OPENING:
            self._known.put(name, (keys, trail), trail.sizes[-1])
        return Sent(dialect, natives, trail)
