"""Recitation: a short reminder of the task near the end of the view, where a model attends most."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct, json

from gateway.cache import Cache
from gateway.context.compaction import pack_of, records
from gateway.context.pack import Pack, Packer, Record, unanswered
from gateway.context.view import View
from gateway.settings.schema import ReciteSettings
from gateway.transcripts.entries import InjectionEntry
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Branch, Transcript

_MOST_TOKENS = 400
_WINDOW_SHARE = 0.01


class _Recited(Struct, frozen=True):
    """The pack of `cut`, brought up to date with the first `read` messages in view, which end in `last`."""

    cut: Node | None
    read: int
    last: Node
    pack: Pack
    open_calls: Sequence[Record]

    def leads_to(self, branch: Branch) -> bool:
        return self.cut == branch.cut and self.last in branch.messages[self.read - 1 : self.read]


class Reciter:
    def __init__(self, packer: Packer, settings: ReciteSettings, capacity: int) -> None:
        self._packer = packer
        self._settings = settings
        self._recited: Cache[str, _Recited] = Cache(capacity)

    async def recite(self, transcript: Transcript, view: View, new: Sequence[Node]) -> bool:
        """Append a recitation if one is due after the `new` messages, which no model has seen yet."""
        said = (
            node for line in reversed(view.unseen) if line.item.facts.marks for node in reversed(line.nodes)
        )
        parent = next((node for node in said if node in new), None)
        if not (self._settings.enabled and view.cut and parent and self._due(view, parent)):
            return False
        if text := await self._block(transcript, view):
            await transcript.append(InjectionEntry(*transcript.stamp(parent), "recitation", text))
        return bool(text)

    async def _block(self, transcript: Transcript, view: View) -> str:
        """Only the messages since the last recitation are read."""
        limit = int(min(_MOST_TOKENS, view.target.window * _WINDOW_SHARE) / view.scale)
        branch, known = view.branch, self._recited.get(transcript.id)
        known = known if known and known.leads_to(branch) else None
        recent = await records(transcript, branch.messages[known.read if known else 0 :])
        in_mid_turn = any(record.message.results for record in recent[-1:])

        def work() -> tuple[_Recited, int, str]:
            span = [*known.open_calls, *recent] if known else recent
            pack = self._packer.advance(known.pack if known else pack_of(view.cut), span)
            recited = _Recited(branch.cut, len(branch.messages), branch.messages[-1], pack, unanswered(span))
            text = self._packer.recite(pack, limit, in_mid_turn=in_mid_turn)
            return recited, len(json.encode(recited)), text

        recited, size, text = await asyncio.to_thread(work)
        self._recited.put(transcript.id, recited, size)
        return text

    def _due(self, view: View, parent: Node) -> bool:
        unseen, branch = view.unseen, view.branch
        if any(note.parent_id == parent.id and note.kind == "recitation" for note in branch.injections):
            return False
        since = max(node.position for node in (branch.cut, *branch.injections) if node)
        steps = sum(1 for node in branch.messages if node.turn and node.position > since)
        return steps >= self._settings.every_steps or any(line.item.facts.typed for line in unseen)
