"""What goes into an upstream call, and what comes out."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from gateway.conversation.wire import Frame, Reply

Emit = Callable[[Frame], None]


class Target(Struct, frozen=True):
    """A model at a provider. `reserve` is the configured one, scaled down with a smaller window."""

    provider: str
    model: str
    window: int
    reserve: int | None = None


class Call(Struct, frozen=True):
    """`headers` are the caller's, in lower case and with no gateway token. `input_tokens` is our count."""

    headers: Mapping[str, str] = {}
    purpose: str | None = None
    input_tokens: int = 0


class Outcome(Struct, frozen=True):
    """`closing` has the frames that end the stream, to be sent once the turn is on disk."""

    reply: Reply
    closing: tuple[Frame, ...]
    headers: Mapping[str, str]
