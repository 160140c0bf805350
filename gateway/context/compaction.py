"""Carrying out a planned cut: a model reads the span, code builds the pack, and the transcript gets it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Raw, Struct, ValidationError, json

from gateway.context.cut import Plan
from gateway.context.pack import Answer, Ask, Pack, Packer, Proposal, Record
from gateway.context.tokens import Tokenizer
from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.wire import Usage
from gateway.dialects import codec_for
from gateway.threads import offload
from gateway.transcripts.entries import CompactionEntry, CutEntry, Entry, MessageEntry, PruneEntry, Reason
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript


class Notes(Struct, frozen=True):
    """What a summariser made of the history up to `through`, which no pack holds yet."""

    through: Node
    proposals: tuple[Proposal, ...] = ()
    usage: Usage = Usage()


class Compactor:
    def __init__(self, packer: Packer, tokenizer: Tokenizer, chunk_share: float) -> None:
        self._packer = packer
        self._tokenizer = tokenizer
        self._chunk_share = chunk_share

    async def propose(
        self,
        transcript: Transcript,
        previous: CutEntry | None,
        span: Sequence[Node],
        ask: Callable[[Ask], Awaitable[Answer]],
        window: int,
    ) -> tuple[Proposal, ...]:
        proposals = self._packer.summarise(
            pack_of(previous), await records(transcript, span), ask, window=window, share=self._chunk_share
        )
        return tuple([proposal async for proposal in proposals])

    async def cut(
        self,
        transcript: Transcript,
        plan: Plan,
        span: Sequence[Record],
        notes: Notes | None,
        reason: Reason,
        tokens: int,
    ) -> CompactionEntry:
        """Add `span` to the pack, and append the cut to a view of `tokens`."""
        previous = plan.previous
        packed, summarised = (
            (previous.packed_through, previous.summarised_through) if previous else (None, None)
        )

        def build() -> tuple[Pack, str, int]:
            pack = self._packer.build(pack_of(previous), span, notes.proposals if notes else (), plan.budget)
            summary = self._packer.render(pack) + plan.coda
            return pack, summary, self._tokenizer.count(summary)

        pack, summary, size = await asyncio.to_thread(build)
        entry = CompactionEntry(
            *transcript.stamp(transcript.head),
            first_kept_entry_id=plan.first_kept.id,
            summary=summary,
            pack=Raw(json.encode(pack)),
            standing=plan.standing,
            packed_through=plan.repeated_through or (span[-1].id if span else packed),
            summarised_through=notes.through.id if notes else summarised,
            reason=reason,
            tokens_before=tokens,
            tokens_after=max(tokens - round((plan.freed - size) * plan.scale), size),
            usage=notes.usage if notes else Usage(),
        )
        prunes: list[Entry] = []
        if plan.stubs:
            prunes.append(PruneEntry(*transcript.stamp(plan.first_kept), plan.stubs, "bound"))
        await transcript.append(*prunes, entry, sync=True)
        return entry


def pack_of(cut: CutEntry | None) -> Pack:
    try:
        return json.decode(cut.pack, type=Pack) if cut else Pack()
    except ValidationError as error:
        raise GatewayError(
            Fault.CONFLICT,
            f"The pack in entry {cut and cut.id} of this session's transcript is damaged ({error}). "
            "Stop the gateway and delete that line: the pack is then made again from the messages.",
            final=True,
        ) from None


async def unpacked(transcript: Transcript, cut: CutEntry | None, through: Node | None) -> list[Record]:
    """The history of `through` that the pack of `cut` does not hold."""
    return await records(transcript, transcript.span(cut.packed_through if cut else None, through))


async def records(transcript: Transcript, nodes: Sequence[Node]) -> list[Record]:
    """The messages as they were recorded, whatever the view shows of them."""
    entries = await transcript.read(nodes, MessageEntry, keep=False)
    return await offload(
        sum(node.size for node in nodes),
        lambda: [Record(e.id, e.timestamp, codec_for(e.dialect).decode(e.message)) for e in entries],
    )
