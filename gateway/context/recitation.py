"""Recitation: a short reminder of the task near the end of the view, where a model attends most."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.context.compaction import pack_of, records
from gateway.context.pack import Packer
from gateway.context.view import View
from gateway.settings.schema import ReciteSettings
from gateway.transcripts.entries import InjectionEntry
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript

_MOST_TOKENS = 400
_WINDOW_SHARE = 0.01


@dataclass(frozen=True)
class Reciter:
    packer: Packer
    settings: ReciteSettings

    async def recite(self, transcript: Transcript, view: View, new: Sequence[Node]) -> bool:
        """Append a recitation if one is due after the `new` messages, which no model has seen yet."""
        said = (
            node for line in reversed(view.unseen) if line.item.facts.marks for node in reversed(line.nodes)
        )
        parent = next((node for node in said if node in new), None)
        if not (self.settings.enabled and view.cut and parent and self._due(view, parent)):
            return False
        limit = int(min(_MOST_TOKENS, view.target.window * _WINDOW_SHARE) / view.scale)
        recent = await records(transcript, view.branch.messages)
        text = await asyncio.to_thread(lambda: self.packer.recite(pack_of(view.cut), recent, limit))
        if text:
            await transcript.append(InjectionEntry(*transcript.stamp(parent), "recitation", text))
        return bool(text)

    def _due(self, view: View, parent: Node) -> bool:
        unseen, branch = view.unseen, view.branch
        if any(note.parent_id == parent.id and note.kind == "recitation" for note in branch.injections):
            return False
        since = max(node.position for node in (branch.cut, *branch.injections) if node)
        steps = sum(1 for node in branch.messages if node.turn and node.position > since)
        return steps >= self.settings.every_steps or any(line.item.facts.typed for line in unseen)
