"""Duplicates that no run of this process can answer, because their reply is in the store."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from gateway.conversation.wire import Dialect
from gateway.dialects import codec_for
from gateway.providers import Outcome
from gateway.runtime.debounce import Batch, merged
from gateway.runtime.inbound import Inbound
from gateway.runtime.lanes import Lanes
from gateway.runtime.receipts import Claim
from gateway.runtime.routing import Route
from gateway.runtime.runs import Run
from gateway.transcripts.library import Library
from gateway.transcripts.store import Echo, Peers

Take = Callable[[Inbound], Awaitable[Outcome]]


@dataclass(frozen=True)
class Duplicates:
    library: Library
    lanes: Lanes
    window: float

    async def once(self, route: Route, batch: Batch, claim: Claim | None, take: Take) -> Outcome:
        """Call this in the lane, with a whole batch. The turn is taken only if it has no reply yet."""
        if claim:
            return await self._by_key(route, batch, claim, take)
        if (peers := self.library.store.peers) and route.named:
            return await self._by_content(peers, route, batch, take)
        return await take(batch.inbound)

    async def outdated(self, route: Route, run: Run) -> bool:
        """Whether another gateway has reset or deleted the conversation that `run` answered."""
        store = self.library.store
        if store.peers is None or run.session_id is None or route.after:
            return False
        return await store.current(*route.lane) != run.session_id

    async def _by_key(self, route: Route, batch: Batch, claim: Claim, take: Take) -> Outcome:
        """The lane is not enough: a plain call gets a new one on each gateway that it reaches."""
        async with self.lanes.exclusive(("claim", route.owner, claim.lookup)):
            if (stored := await claim.redeem(self.library, route.owner)) is None:
                return await take(batch.inbound)
        transcript, reply = stored
        batch.run.session_key, batch.run.session_id = transcript.header.session_key, transcript.id
        return Outcome(reply, (), {})

    async def _by_content(self, peers: Peers, route: Route, batch: Batch, take: Take) -> Outcome:
        """Each request counts by itself, since two gateways may have merged them differently."""
        run = batch.run
        echoes = [
            await peers.echo(*route.lane, inbound.fingerprint, time.monotonic() - came)
            for inbound, came in batch.parts
        ]
        new = [part for part, echo in zip(batch.parts, echoes, strict=True) if echo is None]
        if not new and (echo := echoes[-1]):
            run.session_id = echo.session_id
            return Outcome(codec_for(Dialect(echo.dialect)).read(echo.body), (), {})
        outcome = await take(batch.inbound if new == batch.parts else merged(new))
        assert run.session_id
        echo = Echo(run.session_id, outcome.reply.dialect, bytes(outcome.reply.body))
        for inbound, came in new:
            await peers.leave(echo, inbound.fingerprint, max(came + self.window - time.monotonic(), 0))
        return outcome
