"""The limit on how many requests one token has open, so that a runaway client cannot fill the queue."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.conversation.errors import Fault, GatewayError


class Quota:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: Counter[str] = Counter()

    async def serve(self, name: str, respond: Callable[[], Awaitable[Response]]) -> Response:
        """A request counts from before its body is read until its response has been sent."""
        with ExitStack() as counted:
            counted.enter_context(self._counting(name))
            return _Counted(await respond(), counted.pop_all())

    @contextmanager
    def _counting(self, name: str) -> Iterator[None]:
        if self._open[name] >= self._limit:
            raise GatewayError(
                Fault.RATE_LIMITED,
                f"This token has {self._limit} requests open already. "
                "Try again when one has ended, or raise gateway.maxRequestsPerToken.",
            )
        self._open[name] += 1
        try:
            yield
        finally:
            self._open[name] -= 1


@dataclass
class _Counted(Response):
    response: Response
    counted: ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.counted:
            await self.response(scope, receive, send)
