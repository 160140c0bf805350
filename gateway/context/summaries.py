"""Telling that a client has just put a summary of its own in place of its history."""

import asyncio
from collections.abc import Sequence
from itertools import islice, takewhile

from gateway import clients
from gateway.context.compaction import records
from gateway.context.history import News
from gateway.context.items import Item
from gateway.conversation.messages import Message
from gateway.transcripts.transcript import Transcript

_TURN_ENTRIES = 32


def among(news: News) -> bool:
    """A summary opens its message, so one whose first blocks are known is not new."""
    return any(item.facts.summary for item in news.items[bool(news.known) :])


async def repeated(transcript: Transcript, items: Sequence[Item], news: News) -> bool:
    """Whether the model has just written a summary that it wrote before, and `items` go on from it.

    It matches the earlier one's entry, so only the last turn tells this from a rewind to that entry.
    """
    head, parent = transcript.head, news.parent
    if not (head and head.turn and parent) or parent == head or among(news):
        return False
    earlier = list(takewhile(lambda node: not node.turn, islice(transcript.lineage(head), 1, _TURN_ENTRIES)))
    if any(node.parent_id == parent.id for node in (head, *earlier)):
        return False  # The client goes on from where it asked.
    summary = next((item for item in items if item.facts.summary), None)
    if summary is None:
        return False
    reply, *rest = (record.message for record in await records(transcript, [head, *earlier]))
    return await asyncio.to_thread(_wrote, summary, reply, rest)


def _wrote(summary: Item, reply: Message, rest_of_turn: Sequence[Message]) -> bool:
    asked = clients.is_summary(reply) or any(map(clients.asks_for_summary, rest_of_turn))
    return asked and clients.restates(summary.decode(), reply)
