"""The neutral form of a stream: blocks that open, grow and close one at a time, and then an end."""

from msgspec import Struct

from gateway.conversation.messages import Reasoning, Text, ToolCall
from gateway.conversation.wire import Stop, Usage

Output = Text | Reasoning | ToolCall


class Open(Struct, frozen=True):
    """`block` has no text or arguments yet."""

    block: Output


class Delta(Struct, frozen=True):
    """More text or arguments for `block`, which is as it was opened."""

    block: Output
    text: str


class Close(Struct, frozen=True):
    """`block` is whole."""

    block: Output


class End(Struct, frozen=True):
    stop: Stop
    usage: Usage


Event = Open | Delta | Close | End
