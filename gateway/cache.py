"""The one bounded cache."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Forgets what was used least recently once the weights pass `capacity`. For the event loop only."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._held: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        held = self._held.get(key)
        if held is None:
            return None
        self._held.move_to_end(key)
        return held[0]

    def put(self, key: K, value: V, weight: int = 1) -> V:
        """The newest value always stays, even if it outweighs the whole cache."""
        self.pop(key)
        self._held[key] = (value, weight)
        self._room -= weight
        while self._room < 0 and len(self._held) > 1:
            self.pop(next(iter(self._held)))
        return value

    def pop(self, key: K) -> V | None:
        held = self._held.pop(key, None)
        if held is None:
            return None
        self._room += held[1]
        return held[0]
