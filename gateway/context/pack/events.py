"""A span of transcript entries, read as what was said and done."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gateway import clients
from gateway.clients.tools import Outcome, Said, Toolbox
from gateway.context.pack.fields import Words
from gateway.context.pack.text import fingerprint, head, one_line
from gateway.conversation.messages import Message, ToolCall
from gateway.conversation.redaction import redact
from gateway.settings.policy import Policy

_ABOUT = 160


class Record(Struct, frozen=True):
    """One transcript entry. `timestamp` is in ISO 8601."""

    id: str
    timestamp: str
    message: Message


Span = Sequence[Record]


class Spoke(Struct, frozen=True):
    """The user typed or answered something. `words` are already redacted."""

    record: Record
    words: Words


class Replied(Struct, frozen=True):
    """`final` is the reply that ends a turn, as against a remark between calls."""

    record: Record
    text: str
    final: bool


class Recapped(Struct, frozen=True):
    """The client's own summary of a history that it has thrown away."""

    record: Record
    text: str


class Acted(Struct, frozen=True):
    """A call was answered in `record`."""

    record: Record
    outcome: Outcome

    @property
    def attempt(self) -> str:
        """An id that all attempts at the same thing share."""
        return fingerprint(self.outcome.command)


Event = Spoke | Replied | Recapped | Acted


def unanswered(span: Span) -> list[Record]:
    """Just the calls that `span` leaves open. Read before the next span, they give its results a meaning."""
    answered = {result.call_id for record in span for result in record.message.results}
    return [
        replace(record, message=Message("assistant", calls))
        for record in span
        if (calls := tuple(call for call in record.message.calls if call.id not in answered))
    ]


class Reader:
    def __init__(self, policy: Policy, secrets: Collection[str]) -> None:
        self._toolbox = Toolbox(policy.tools)
        self._drop = policy.drop
        self._secrets = tuple(secrets)

    def clean(self, text: str, entry: str) -> str:
        """All text passes here before it is shortened, since half a secret is no longer recognised."""
        return redact(text.encode(errors="replace").decode(), entry, self._drop, self._secrets)

    def events(self, span: Span) -> Iterator[Event]:
        for step in self.steps(span):
            yield from step

    def steps(self, span: Span) -> Iterator[list[Event]]:
        """The events in groups that never part a call from its result."""
        waiting: dict[str, ToolCall] = {}
        step: list[Event] = []
        answering = False
        for record in span:
            message = record.message
            if step and not message.results and (answering or not waiting):
                yield step
                step = []
            waiting |= {call.id: call for call in message.calls}
            for result in message.results:
                if call := waiting.pop(result.call_id, None):
                    step += self._acted(record, self._toolbox.outcome(call, result))
            step += self._talk(record)
            answering = message.role == "user"
        if step:
            yield step

    def _acted(self, record: Record, outcome: Outcome) -> Iterator[Event]:
        yield Acted(record, outcome)
        for said in outcome.evidence:
            if isinstance(said, Said) and said.text:
                about = head(one_line(self.clean(said.about, record.id)), _ABOUT)
                yield Spoke(record, Words(self.clean(said.text, record.id), about, entry=record.id))

    def _talk(self, record: Record) -> Iterator[Event]:
        message = record.message
        if message.role == "assistant":
            if text := message.text.strip():
                yield Replied(record, text, final=not message.calls)
            return
        if clients.is_summary(message) and message.text:
            yield Recapped(record, message.text)
        if text := clients.user_words(message):
            yield Spoke(record, Words(self.clean(text, record.id), entry=record.id))
