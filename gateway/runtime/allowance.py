"""The limit on one owner's runs. Counting connections is not enough, since a run may outlive its own."""

import math
from collections import Counter

from gateway.conversation.errors import Fault, GatewayError


class Allowance:
    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit
        self._running: Counter[str] = Counter()

    def check(self, owner: str) -> None:
        if self._running[owner] >= self._limit:
            raise GatewayError(
                Fault.RATE_LIMITED,
                f"This token has {self._limit} turns under way already. "
                "Try again when one has ended, or raise gateway.maxRequestsPerToken.",
            )

    def take(self, owner: str) -> None:
        self._running[owner] += 1

    def give_back(self, owner: str) -> None:
        self._running[owner] -= 1
        if not self._running[owner]:
            del self._running[owner]
