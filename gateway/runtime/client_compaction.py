"""Codex's request for a `compaction` item, which few providers can give. A summary in words stands in."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from msgspec import Raw
from msgspec.structs import replace

from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.messages import Message
from gateway.conversation.wire import Request
from gateway.dialects import codec_for
from gateway.dialects.responses import compaction
from gateway.providers import Outcome
from gateway.runtime.inbound import Inbound

_INSTRUCTION = files(__package__).joinpath("client_compaction.md").read_text(encoding="utf-8")


def triggered(inbound: Inbound) -> bool:
    return compaction.requested(inbound.request)


def without_trigger(inbound: Inbound) -> Inbound:
    return replace(inbound, items=inbound.items[:-1]) if triggered(inbound) else inbound


async def answer(request: Request, complete: Callable[[Request], Awaitable[Outcome]]) -> Outcome:
    codec = codec_for(request.dialect)
    history = (*request.history, *codec.encode([Message.of("user", _INSTRUCTION)]))
    fields = (
        {**request.fields, "tool_choice": Raw(b'"none"')} if "tools" in request.fields else request.fields
    )
    outcome = await complete(replace(request, stream=False, history=history, fields=fields))
    text = "\n".join(codec.decode(native).text for native in outcome.reply.messages).strip()
    if not text:
        raise GatewayError(
            Fault.PROVIDER, "The model wrote no summary for this compaction. Ask for it again."
        )
    reply = replace(compaction.reply(text, request.model), usage=outcome.reply.usage)
    return Outcome(reply, (), outcome.headers)
