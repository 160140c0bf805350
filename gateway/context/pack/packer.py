"""The way in: everything that is done with a pack, under one policy and one way of counting."""

import logging
from collections.abc import AsyncIterator, Collection, Sequence

from msgspec.structs import replace

from gateway.context.pack import rendering, stripping
from gateway.context.pack.checks import check
from gateway.context.pack.events import Reader, Span
from gateway.context.pack.fields import FIELDS, Pack
from gateway.context.pack.fitting import Budget, Fitter
from gateway.context.pack.ledger import Ledger
from gateway.context.pack.proposals import Proposal
from gateway.context.pack.recitation import recitation
from gateway.context.pack.summariser import Asker, Summariser
from gateway.context.pack.text import Count
from gateway.settings.policy import Policy

log = logging.getLogger(__name__)


class Packer:
    """All methods but `summarise` block. `secrets` are literals that must reach no pack and no summariser."""

    def __init__(self, policy: Policy, count: Count, secrets: Collection[str] = ()) -> None:
        self._policy, self._count = policy, count
        self._reader = Reader(policy, secrets)

    @property
    def budget(self) -> int:
        """The policy's tokens for a pack without the user's words."""
        return self._policy.budget.total_memory_tokens

    def summarise(
        self, previous: Pack, span: Span, ask: Asker, *, window: int, share: float
    ) -> AsyncIterator[Proposal]:
        """A proposal for each chunk of `span`, but none for a chunk on which the model fails twice."""
        summariser = Summariser(self._policy, self._reader, self._count, window, share)
        return summariser.proposals(previous, span, ask)

    def strip(self, span: Span, room: int) -> list[str]:
        """`span` as the summariser reads it, in chunks of at most `room` tokens."""
        return [chunk.text for chunk in stripping.chunks(span, self._reader, self._count, room)]

    def build(self, previous: Pack, span: Span, proposals: Sequence[Proposal], budget: Budget) -> Pack:
        """The next version. Proposals may be missing, or be late ones about a span that is already packed."""
        pack = self._draft(previous, span, proposals, budget)
        entries = previous.entries.union((record.id for record in span), *(p.entries for p in proposals))
        failed = [result.name for result in check(previous, pack, self._policy, entries) if result.problems]
        if not failed:
            return pack
        log.warning(
            "A memory pack failed its checks (%s), so it is built without the model.", ", ".join(failed)
        )
        return self._draft(previous, span, (), budget)

    def _draft(self, previous: Pack, span: Span, proposals: Sequence[Proposal], budget: Budget) -> Pack:
        ledger = Ledger(previous, self._reader).read(span)
        for proposal in proposals:
            ledger.accept(proposal)
        if "conversation_history" in self._policy.summarize:
            ledger.note_last_reply(unless={entry for p in proposals if p.summaries for entry in p.entries})
        pack = replace(
            ledger.pack(),
            memory_policy_version=self._policy.memory_policy_version,
            memory_pack_version=previous.memory_pack_version + 1,
        )
        return Fitter(self._policy, self._count, budget).fit(pack)

    def render(self, pack: Pack) -> str:
        return rendering.render(pack)

    def advance(self, pack: Pack, recent: Span) -> Pack:
        """`pack` with the evidence of `recent`, under no budget and in the same version."""
        return Ledger(pack, self._reader).read(recent).pack()

    def recite(self, pack: Pack, limit: int, *, in_mid_turn: bool = False) -> str:
        """The `[Memory Pack vN]` block, or nothing if `limit` is too small for it."""
        return recitation(pack, self._count, limit, in_mid_turn=in_mid_turn)

    def field_tokens(self, pack: Pack) -> dict[str, int]:
        """What each field takes of the rendered pack. A quote inside a printed message counts there."""
        return {field: self._count(rendering.section(pack, field)) for field in FIELDS}
