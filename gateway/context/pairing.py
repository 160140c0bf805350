"""Mends a history in which a call has no result, or a result no call. Providers refuse both for ever."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby

from gateway.context.history import Line, size
from gateway.context.items import Reader
from gateway.conversation.messages import Block, Message, Text, ToolResult
from gateway.conversation.wire import Dialect
from gateway.dialects import codec_for

_INTERRUPTED = "The call was interrupted and gave no result."


async def paired(reader: Reader, dialect: Dialect, lines: Sequence[Line]) -> list[Line]:
    # Only Responses lets a result come later than the very next turn.
    late = (
        {call for line in lines for call in line.item.facts.results}
        if dialect is Dialect.RESPONSES
        else set()
    )
    mended: list[Line] = []
    called: set[str] = set()
    waiting: list[str] = []
    for by_assistant, group in groupby(lines, lambda line: line.item.facts.role == "assistant"):
        turn = list(group)
        if by_assistant:
            waiting = [call for line in turn for call in line.item.facts.calls]
            called = called if dialect is Dialect.RESPONSES else set()
            called.update(waiting)
            if dialect is Dialect.CHAT and any(line.item.facts.calls for line in turn[:-1]):
                turn = await _merged(reader, dialect, turn)
        else:
            answered = {call for line in turn for call in line.item.facts.results}
            missing = tuple(call for call in waiting if call not in answered and call not in late)
            if missing or not answered <= called:
                turn = await _mended(reader, dialect, turn, missing, frozenset(answered - called))
        mended += turn
    return mended


async def _merged(reader: Reader, dialect: Dialect, step: list[Line]) -> list[Line]:
    """Older Codex splits a step into several messages, but in Chat only results may follow a call."""

    def message() -> Message:
        return Message("assistant", tuple(block for line in step for block in line.item.decode().blocks))

    return await _in_place_of(reader, dialect, step, "merged", message)


async def _mended(
    reader: Reader, dialect: Dialect, turn: list[Line], missing: tuple[str, ...], orphans: frozenset[str]
) -> list[Line]:
    """The turn's results are gathered into one message at its start, which every dialect accepts."""
    answers = [line for line in turn if line.item.facts.results]

    def message() -> Message:
        blocks: list[Block] = [ToolResult(call, (Text(_INTERRUPTED),), failed=True) for call in missing]
        for block in (block for line in answers for block in line.item.decode().blocks):
            blocks.append(
                _as_text(block) if isinstance(block, ToolResult) and block.call_id in orphans else block
            )
        return Message("user", tuple(sorted(blocks, key=lambda block: not isinstance(block, ToolResult))))

    gathered = await _in_place_of(reader, dialect, answers, (missing, orphans), message)
    return [*gathered, *(line for line in turn if not line.item.facts.results)]


async def _in_place_of(
    reader: Reader, dialect: Dialect, lines: Sequence[Line], how: Hashable, make: Callable[[], Message]
) -> list[Line]:
    key = (how, tuple(line.item.facts.digest for line in lines))
    items = await reader.derive(key, dialect, size(lines), lambda: codec_for(dialect).encode([make()]))
    return [Line(item, tuple(node for line in lines for node in line.nodes)) for item in items]


def _as_text(result: ToolResult) -> Text:
    return Text(f"[Result of an earlier tool call]\n{result.text}")
