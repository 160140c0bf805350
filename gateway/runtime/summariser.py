"""The gateway's own calls to a model."""

import asyncio
from collections.abc import Container
from dataclasses import dataclass, field

from msgspec import json

from gateway.context.pack import Answer, Ask
from gateway.context.tokens import estimate
from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.wire import Dialect, Reply, Usage
from gateway.dialects import codec_for
from gateway.providers import Call, Providers, Target
from gateway.transcripts.transcript import Transcript

_PATIENCE_S = 600
_SLOTS = 4
_CODEC = codec_for(Dialect.CHAT)


@dataclass
class Summariser:
    """Serves one job, and adds up what it costs. `slots` is the limit that all housekeeping shares."""

    providers: Providers
    slots: asyncio.Semaphore
    target: Target
    purpose: str
    usage: Usage = field(default_factory=Usage)
    _tuning: dict[str, float] = field(default_factory=lambda: {"temperature": 0.1})

    async def ask(self, ask: Ask) -> Answer:
        try:
            async with asyncio.timeout(_PATIENCE_S), self.slots:
                reply = await self._complete(ask)
        except TimeoutError:
            raise GatewayError(
                Fault.TIMEOUT, f"{self.target.model} gave no answer in {_PATIENCE_S} s."
            ) from None
        self.usage += reply.usage
        return Answer("\n".join(_CODEC.decode(native).text for native in reply.messages), reply.stop == "end")

    async def _complete(self, ask: Ask) -> Reply:
        messages = [{"role": "system", "content": ask.system}, {"role": "user", "content": ask.user}]
        request = _CODEC.parse(json.encode({"messages": messages, "max_tokens": ask.max_out, **self._tuning}))
        call = Call(purpose=self.purpose, input_tokens=estimate(ask.system) + estimate(ask.user))
        try:
            return (await self.providers.complete(self.target, request, call, lambda frame: None)).reply
        except GatewayError as error:
            if not (self._tuning and error.refusal and "temperature" in error.message):
                raise
        self._tuning = {}
        return await self._complete(ask)


class Summarisers:
    def __init__(self, providers: Providers, configured: Container[str]) -> None:
        self._configured = configured
        self._providers = providers
        self._slots = asyncio.Semaphore(_SLOTS)

    def beside(self, target: Target, purpose: str) -> Summariser | None:
        """For a session on `target`. There is none if only its callers hold a credential."""
        writer = self._providers.housekeeper(target)
        return Summariser(self._providers, self._slots, writer, purpose) if writer else None

    async def last_target(self, transcript: Transcript) -> Target:
        turn = next((node.turn for node in transcript.lineage(transcript.head) if node.turn), None)
        if turn and turn.provider in self._configured:
            return self._providers.target(turn.provider, turn.model, turn.window)
        return (await self._providers.targets(""))[0]
