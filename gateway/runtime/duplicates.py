"""Duplicates that no run of this process can answer, because their reply is in the store."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from gateway.conversation.wire import Dialect
from gateway.dialects import codec_for
from gateway.providers import Outcome
from gateway.runtime.inbound import Inbound
from gateway.runtime.lanes import Lanes
from gateway.runtime.receipts import Claim
from gateway.runtime.routing import Route
from gateway.runtime.runs import Run
from gateway.transcripts.library import Library
from gateway.transcripts.store import Echo, Peers

Take = Callable[[], Awaitable[Outcome]]


@dataclass(frozen=True)
class Duplicates:
    library: Library
    lanes: Lanes
    window: float

    async def once(
        self, route: Route, inbound: Inbound, claim: Claim | None, run: Run, take: Take
    ) -> Outcome:
        """Call this in the lane. The turn is taken only if it has no reply yet."""
        if claim:
            return await self._by_key(route, claim, run, take)
        if (peers := self.library.store.peers) and route.named:
            return await self._by_content(peers, route, inbound.fingerprint, run, take)
        return await take()

    async def _by_key(self, route: Route, claim: Claim, run: Run, take: Take) -> Outcome:
        """The lane is not enough: a plain call gets a new one on each gateway that it reaches."""
        async with self.lanes.exclusive(("claim", route.owner, claim.lookup)):
            if (stored := await claim.redeem(self.library, route.owner)) is None:
                return await take()
        transcript, reply = stored
        run.session_key, run.session_id = transcript.header.session_key, transcript.id
        return Outcome(reply, (), {})

    async def _by_content(
        self, peers: Peers, route: Route, fingerprint: str, run: Run, take: Take
    ) -> Outcome:
        began = run.figures.began
        if echo := await peers.echo(*route.lane, fingerprint, time.monotonic() - began):
            run.session_id = echo.session_id
            return Outcome(codec_for(Dialect(echo.dialect)).read(echo.body), (), {})
        outcome = await take()
        assert run.session_id
        echo = Echo(run.session_id, outcome.reply.dialect, bytes(outcome.reply.body))
        await peers.leave(echo, fingerprint, max(began + self.window - time.monotonic(), 0))
        return outcome
