"""One turn, from the moment it has its session's lane until its reply is on disk."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from gateway.context.calibration import Anchor, Calibration
from gateway.context.exchange import Exchange
from gateway.context.items import Reader
from gateway.context.view import View
from gateway.conversation.errors import Fault, GatewayError
from gateway.dialects import codec_for
from gateway.providers import Call, Outcome, Providers
from gateway.runtime import client_compaction
from gateway.runtime.answering import Answered, Answerer
from gateway.runtime.client_compaction import Heir
from gateway.runtime.housekeeping import Housekeeper
from gateway.runtime.inbound import Inbound
from gateway.runtime.lanes import Lanes
from gateway.runtime.receipts import Claim
from gateway.runtime.routing import Route
from gateway.runtime.runs import ABORTED, Run
from gateway.runtime.sessions import Sessions
from gateway.transcripts.entries import Entry, Turn
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript

log = logging.getLogger(__name__)

_SMALLEST_CAP = 16
_TURNS_TO_WARM = 10
_CACHEABLE_TOKENS = 4096


@dataclass(frozen=True)
class Turns:
    sessions: Sessions
    reader: Reader
    calibration: Calibration
    providers: Providers
    lanes: Lanes
    answerer: Answerer
    housekeeper: Housekeeper
    heir: Heir
    compacts: bool

    async def take(self, route: Route, inbound: Inbound, claim: Claim | None, run: Run) -> Outcome:
        transcript = await self.sessions.open(route, inbound)
        run.session_id = transcript.id
        exchange = await self.sessions.exchange(route, client_compaction.without_trigger(inbound), transcript)
        new = await self._record_request(route, exchange)
        try:
            answered = await self.answerer.answer(exchange, new, run, partial(self._send, inbound, run))
        except GatewayError as error:
            await exchange.record_failure(error, withdraw=error.refusal and not route.client_held)
            raise
        except asyncio.CancelledError:
            await exchange.record_failure(GatewayError(Fault.ABORTED, ABORTED), withdraw=False)
            raise
        await self._record_reply(exchange, answered, claim)
        run.figures.usage += answered.outcome.reply.usage
        self._take_stock(transcript, answered)
        return answered.outcome

    async def _record_request(self, route: Route, exchange: Exchange) -> Sequence[Node]:
        """Returns the new messages that a recitation may follow."""
        head = exchange.transcript.head
        news = exchange.history.news(exchange.transcript)
        new = await exchange.record_request(news)
        if self.compacts and route.client_held and head and any(item.facts.summary for item in news.items):
            await self.heir.inherit(exchange, head, new[0])
        return () if route.identity and route.identity.compacting else new

    async def _send(self, inbound: Inbound, run: Run, view: View) -> Outcome:
        request = view.request
        if view.output_room >= _SMALLEST_CAP:
            request = codec_for(request.dialect).capped(request, view.output_room)
        complete = partial(
            self.providers.complete, view.target, call=Call(inbound.headers, None, view.tokens), emit=run.emit
        )
        async with self.lanes.slot() as waited:
            with run.figures.calling(view.target, waited):
                if client_compaction.triggered(inbound):
                    return client_compaction.as_item(
                        await complete(client_compaction.summary_request(request)), request
                    )
                return await complete(request)

    async def _record_reply(self, exchange: Exchange, answered: Answered, claim: Claim | None) -> None:
        view, reply = answered.view, answered.outcome.reply
        turn = Turn(view.target.provider, view.target.model, reply.stop, reply.usage, view.counted)
        entries: list[Entry] = [*await exchange.reply_entries(self.reader, reply, turn)]
        if claim:
            entries.append(
                claim.receipt(exchange.transcript, entries[-1] if entries else exchange.leaf, reply)
            )
        await exchange.transcript.append(*entries, sync=True)

    def _take_stock(self, transcript: Transcript, answered: Answered) -> None:
        view, usage = answered.view, answered.outcome.reply.usage
        seen = Anchor(view.counted, usage.input)
        self.calibration.observe(view.target.model, view.anchor, seen)
        _warn_of_cold_cache(transcript)
        if self.compacts:
            view = replace(view, tokens=usage.input) if seen.credible else view
            self.housekeeper.after_turn(transcript, view, view.tokens + usage.output - usage.reasoning)


def _warn_of_cold_cache(transcript: Transcript) -> None:
    totals = transcript.totals
    cacheable = totals.usage.input > totals.turns * _CACHEABLE_TOKENS
    if totals.turns == _TURNS_TO_WARM and cacheable and not totals.usage.cache_read:
        log.warning(
            "The provider has reported no cached tokens in %d turns of %r, so each may be paid in full. "
            "If it also speaks the client's dialect, name that in its `dialects`.",
            *(totals.turns, transcript.header.session_key),
        )
