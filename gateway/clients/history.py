"""Telling what a person and a model said from what their client wrapped around it."""

import re

from gateway.conversation.messages import Block, Message, Opaque, Reasoning, Text, ToolCall, ToolResult

_REMINDER = re.compile(r"^<system-reminder>.*?</system-reminder>$", re.MULTILINE | re.DOTALL)


def own_blocks(message: Message) -> tuple[Block, ...]:
    """The message in a form that is equal however the client resends it. May be empty."""
    if message.role == "system":
        return ()
    return tuple(own for block in message.blocks if (own := _own(block)) is not None)


def _own(block: Block) -> Block | None:
    match block:
        case Text(text):
            return Text(own) if (own := _REMINDER.sub("", text).strip()) else None
        case ToolCall():
            return ToolCall(block.id, block.name, "")
        case ToolResult():
            return ToolResult(block.call_id, (Text(_REMINDER.sub("", block.text).strip()),))
        case Opaque():
            return Opaque(block.dialect, block.kind, None)
        case Reasoning():
            return None
    return block


def user_words(message: Message) -> str:
    """What the person typed in this message, verbatim."""
    if message.role != "user" or is_summary(message):
        return ""
    return _REMINDER.sub("", message.text).strip()


def is_summary(message: Message) -> bool:
    """Whether this is the summary with which a client opens the history after its own compaction."""
    return message.role == "user" and message.text.startswith("[Summary of the conversation so far]")


def stable_system(message: Message) -> Message:
    """Without Claude Code's attribution line, which changes from one request to the next."""
    blocks = (
        b for b in message.blocks if not (isinstance(b, Text) and b.text.startswith("x-anthropic-billing"))
    )
    return Message(message.role, tuple(blocks))


def is_unchanged_pointer(result: ToolResult) -> bool:
    """Whether Claude Code answered a read by pointing to an earlier one."""
    return result.text.startswith("File unchanged since last read")
