"""A client's own compaction, which its user can always ask for. The pack outlives it."""

import asyncio
from dataclasses import dataclass
from importlib.resources import files
from itertools import takewhile

from msgspec import Raw
from msgspec.structs import replace

from gateway.context.compaction import Compactor, Notes
from gateway.context.cut import Planner
from gateway.context.exchange import Exchange
from gateway.context.view import Viewer
from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.messages import Message
from gateway.conversation.wire import Request
from gateway.dialects import codec_for
from gateway.dialects.responses import compaction
from gateway.providers import Outcome, Providers
from gateway.runtime.inbound import Inbound
from gateway.transcripts.entries import CutEntry
from gateway.transcripts.store import Node

_INSTRUCTION = files(__package__).joinpath("handover.md").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Heir:
    viewer: Viewer
    planner: Planner
    compactor: Compactor
    providers: Providers

    async def inherit(self, exchange: Exchange, old_head: Node, first_new: Node) -> None:
        """Put the pack of the history that ended at `old_head` ahead of the one that replaces it."""
        transcript = exchange.transcript
        if transcript.descends(first_new, old_head):
            return
        target, *_ = await self.providers.targets(exchange.request.model)
        view = await self.viewer.view(exchange, target)
        index = next((i for i, line in enumerate(view.lines) if first_new in line.nodes), None)
        if index is None:
            return
        plan = await asyncio.to_thread(self.planner.plan_at, view, index)
        # Codex sends the user's earlier prompts again, ahead of its summary.
        resent = takewhile(lambda line: not line.item.facts.summary, view.lines[index:])
        plan = replace(
            plan,
            previous=await transcript.get(transcript.branch(old_head).cut, CutEntry),
            repeated_through=next((node.id for line in list(resent)[::-1] for node in line.nodes), None),
        )
        await self.compactor.cut(transcript, plan, old_head, Notes(old_head), "client", view.tokens)


def triggered(inbound: Inbound) -> bool:
    """Whether Codex asks for a `compaction` item, which few providers can give."""
    return compaction.requested(inbound.request)


def without_trigger(inbound: Inbound) -> Inbound:
    return replace(inbound, items=inbound.items[:-1]) if triggered(inbound) else inbound


def summary_request(request: Request) -> Request:
    instruction = codec_for(request.dialect).encode([Message.of("user", _INSTRUCTION)])
    fields = (
        {**request.fields, "tool_choice": Raw(b'"none"')} if "tools" in request.fields else request.fields
    )
    return replace(request, stream=False, history=(*request.history, *instruction), fields=fields)


def as_item(outcome: Outcome, request: Request) -> Outcome:
    codec = codec_for(request.dialect)
    text = "\n".join(codec.decode(native).text for native in outcome.reply.messages).strip()
    if not text:
        raise GatewayError(
            Fault.PROVIDER, "The model wrote no summary for this compaction. Ask for it again."
        )
    reply = replace(compaction.reply(text, request.model), usage=outcome.reply.usage)
    return Outcome(reply, (), outcome.headers)
