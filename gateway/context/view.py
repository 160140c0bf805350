"""The view: what the model is sent. It is a pure function of the transcript, the request and the target.

Everything that the gateway adds or removes is read from the transcript, so between two cuts each view
extends the one before, also across a restart.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from gateway.context.calibration import Anchor, Calibration, bounded
from gateway.context.exchange import Exchange
from gateway.context.history import Line, converted
from gateway.context.items import Item, Reader
from gateway.context.limits import Limits
from gateway.context.pairing import paired
from gateway.context.stubs import signposted, stubbed
from gateway.conversation.messages import Block, Message, Reasoning
from gateway.conversation.wire import Dialect, Request
from gateway.dialects import codec_for
from gateway.providers import Target
from gateway.transcripts.entries import CutEntry, InjectionEntry, PruneEntry, Stub
from gateway.transcripts.transcript import Branch, Transcript


class View(Struct, frozen=True):
    """`counted` and `fixed` (system prompt and tools) are our counts; `tokens` estimates the provider's."""

    request: Request
    target: Target
    branch: Branch
    cut: CutEntry | None
    lines: Sequence[Line]
    stubs: Sequence[Stub]
    fixed: int
    counted: int
    tokens: int
    limits: Limits
    anchor: Anchor | None
    preamble: str
    """A hash of the system prompt and tools."""

    @property
    def scale(self) -> float:
        """The provider's tokens for each of ours."""
        return bounded(self.tokens / max(self.counted, 1))

    @property
    def fits(self) -> bool:
        return self.tokens <= self.limits.ceiling

    @property
    def output_room(self) -> int:
        """What is left of the window, less a margin on the part that the provider has not counted yet."""
        grown = self.anchor and self.anchor.credible and self.anchor.counted <= self.counted
        doubt = (self.tokens - (self.anchor.reported if self.anchor and grown else 0)) // 5 + 32
        room = self.target.window - self.tokens
        return max(room - doubt, room // 2)

    @property
    def unseen(self) -> Sequence[Line]:
        """What follows the model's last message. Changing it costs no cache."""
        lines = takewhile(lambda line: line.item.facts.role != "assistant", reversed(self.lines))
        return list(lines)[::-1]


class _Edit(Struct, frozen=True):
    """How one message differs in the view."""

    stubs: tuple[Stub, ...] = ()
    unbind: bool = False
    unseal: bool = False
    signpost: bool = False

    def apply(self, item: Item) -> Raw | None:
        codec = codec_for(item.dialect)
        native = codec.unseal(item.native) if self.unseal else item.native
        return None if native is None else codec.edit(native, self._change)

    def _change(self, block: Block) -> Block | None:
        if self.unbind and isinstance(block, Reasoning) and block.bound:
            return None
        return stubbed(signposted(block) if self.signpost else block, self.stubs)


_UNCHANGED = _Edit()


class Viewer:
    def __init__(self, reader: Reader, calibration: Calibration, trigger_ratio: float) -> None:
        self._reader = reader
        self._calibration = calibration
        self._trigger_ratio = trigger_ratio

    async def view(self, exchange: Exchange, target: Target, anchor: Anchor | None = None) -> View:
        """`anchor` overrides the usage of the last reply, when the provider has since told us better."""
        transcript, request = exchange.transcript, exchange.request
        branch = transcript.branch(exchange.leaf)
        cut = await transcript.get(branch.cut, CutEntry)
        lines = await exchange.history.lines(transcript, branch)
        tools = await self._reader.tools(request)
        opening = xxh3_64_hexdigest(
            b"".join([tools.digest, *(item.facts.meaning for item in exchange.system)])
        )
        prunes = await transcript.read(branch.prunes, PruneEntry)
        stubs = [stub for prune in prunes for stub in prune.stubs]
        lines = await self._edited(
            lines, stubs, _horizons(transcript, branch, prunes, target, opening), bool(cut)
        )
        lines = await paired(self._reader, request.dialect, lines)
        lines = await self._injected(transcript, branch, lines)
        standing, pack = await self._head(transcript, cut, request.dialect) if cut else ((), ())
        items = [*standing, *pack, *(line.item for line in lines)]

        fixed = await self._reader.count(exchange.system) + tools.tokens
        counted = fixed + await self._reader.count(items)
        anchor = anchor or _anchor(branch, target)
        tokens = self._calibration.estimate(target.model, counted, anchor)
        preamble = fixed + await self._reader.count(standing) + (0 if cut else _opening(lines))
        preamble = round(preamble * bounded(tokens / max(counted, 1)))
        limits = Limits.of(target, preamble, self._trigger_ratio, exchange.trigger_cap)
        request = replace(request, system=_natives(exchange.system), history=_natives(items))
        return View(
            request, target, branch, cut, lines, stubs, fixed, counted, tokens, limits, anchor, opening
        )

    async def _head(
        self, transcript: Transcript, cut: CutEntry, dialect: Dialect
    ) -> tuple[Sequence[Item], Sequence[Item]]:
        standing: list[Item] = []
        for number, part in enumerate(cut.standing):
            key = (transcript.id, cut.id, number)
            standing += await converted(self._reader, key, [part.message], part.dialect, dialect)
        return standing, await self._said((transcript.id, cut.id), dialect, cut.summary)

    async def _edited(
        self, lines: list[Line], stubs: Sequence[Stub], horizons: tuple[int, int], shortened: bool
    ) -> list[Line]:
        if not stubs and max(horizons) < 0:
            return lines
        unbound, unsealed = (_count_older(lines, position) for position in horizons)
        by_entry = defaultdict(list)
        for stub in stubs:
            by_entry[stub.entry_id].append(stub)
        edited: list[Line] = []
        for index, line in enumerate(lines):
            facts = line.item.facts
            edit = _Edit(
                stubs=tuple(stub for node in line.nodes for stub in by_entry.get(node.id, ())),
                unbind=facts.bound and index < unbound,
                unseal=facts.role == "assistant" and index < unsealed,
                signpost=facts.pointer and shortened,
            )
            shortened = shortened or bool(edit.stubs)
            edited += [line] if edit == _UNCHANGED else await self._applied(edit, line)
        return edited

    async def _applied(self, edit: _Edit, line: Line) -> list[Line]:
        item = line.item
        key = (edit, item.facts.digest)
        items = await self._reader.derive(key, item.dialect, len(item.native), lambda: [edit.apply(item)])
        return [Line(item, line.nodes) for item in items]

    async def _injected(self, transcript: Transcript, branch: Branch, lines: list[Line]) -> list[Line]:
        notes = await transcript.read(branch.injections, InjectionEntry)
        if not notes:
            return lines
        places = {node.id: index for index, line in enumerate(lines) for node in line.nodes}
        placed = [(places[note.parent_id], note) for note in notes if note.parent_id in places]
        injected = list(lines)
        for index, note in sorted(placed, key=lambda pair: pair[0])[::-1]:
            while index + 1 < len(lines) and lines[index + 1].item.facts.results:
                index += 1
            items = await self._said((transcript.id, note.id), lines[index].item.dialect, note.text)
            injected[index + 1 : index + 1] = map(Line, items)
        return injected

    async def _said(self, key: tuple[str, str], dialect: Dialect, text: str) -> Sequence[Item]:
        return await self._reader.derive(
            key,
            dialect,
            len(text),
            lambda: codec_for(dialect).encode([Message.of("user", text)] if text else []),
        )


def _horizons(
    transcript: Transcript, branch: Branch, prunes: Sequence[PruneEntry], target: Target, preamble: str
) -> tuple[int, int]:
    """The positions up to which prefix-bound reasoning, and all sealed reasoning, are out of the view."""
    rewrites = [transcript.nodes[prune.id] for prune in prunes if prune.drops == "bound"]
    resets = [transcript.nodes[prune.id] for prune in prunes if prune.drops == "sealed"]
    rewrites += (node for node in branch.messages if node.turn and node.turn.preamble != preamble)
    foreign = [node for node in branch.messages if node.turn and node.turn.provider != target.provider]
    return (
        max((node.position for node in (*rewrites, branch.cut) if node), default=-1),
        max((node.position for node in (*resets, *foreign)), default=-1),
    )


def _count_older(lines: Sequence[Line], position: int) -> int:
    older = (i + 1 for i, line in enumerate(lines) if line.nodes and line.nodes[0].position <= position)
    return max(older, default=0)


def _anchor(branch: Branch, target: Target) -> Anchor | None:
    turn = branch.last_reply and branch.last_reply.turn
    return Anchor(turn.counted, turn.usage.input) if turn and turn.model == target.model else None


def _opening(lines: Sequence[Line]) -> int:
    """The standing material that clients put into the first messages of a history."""
    opening = takewhile(lambda facts: facts.role != "assistant", (line.item.facts for line in lines))
    return round(sum(facts.tokens * facts.standing for facts in opening))


def _natives(items: Sequence[Item]) -> tuple[Raw, ...]:
    return tuple(item.native for item in items)
