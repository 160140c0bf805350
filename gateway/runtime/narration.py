"""Several steps of a model as the one reply that a client expects: their text, without their calls."""

from collections.abc import Iterable

from gateway.conversation.events import Close, Delta, End, Event, Open
from gateway.conversation.messages import Text, ToolCall
from gateway.conversation.prompt import Choice, Prompt, Tuning
from gateway.conversation.wire import Dialect, Frame, Request, Stop, Usage
from gateway.dialects import codec_for
from gateway.providers import Outcome
from gateway.providers.calls import Emit

_GAP = "\n\n"


class Narrator:
    """A reply that calls no tool stays the provider's own, unless it streams in numbered blocks.

    Such a stream cannot be taken over halfway, so it is rewritten from its start.
    """

    def __init__(self, request: Request, emit: Emit) -> None:
        self._codec = codec_for(request.dialect)
        self._streams = request.stream
        self._emit = emit
        prompt = Prompt(request.model, request.stream, (), (), (), Choice(), None, Tuning())
        self._writer = self._codec.event_writer(prompt, 0)
        self._assembler = self._codec.assembler()
        self._reader = self._codec.event_reader()
        self._opening = self._writer.begin()
        self._native = request.dialect is Dialect.CHAT or not request.stream
        self._gap = ""
        self._spoke = False
        self._spoken: list[str] = []

    def listener(self) -> Emit:
        """Takes the frames of one attempt at a step."""
        self._reader = self._codec.event_reader()
        return self._hear

    def end_step(self, outcome: Outcome) -> None:
        frames = outcome.closing if self._streams else self._codec.replay(outcome.reply)
        self._show(
            self._written(
                [*(event for f in frames for event in self._reader.feed(f)), *self._reader.finish()]
            )
        )

    def say(self, text: str) -> None:
        self._show(self._written([Open(Text("")), Delta(Text(""), text), Close(Text(text))]))

    def finish(self, last: Outcome, stop: Stop, usage: Usage) -> Outcome:
        if self._native:
            return last
        closing = self._written([End(stop, usage)])
        return Outcome(self._assembler.finish(), tuple(closing) if self._streams else (), last.headers)

    def _hear(self, frame: Frame) -> None:
        written = self._written(self._reader.feed(frame))
        if self._native:
            self._emit(frame)
        else:
            self._show(written)

    def _show(self, frames: Iterable[Frame]) -> None:
        if self._streams and not self._native:
            for frame in frames:
                self._emit(frame)

    def _written(self, events: Iterable[Event]) -> list[Frame]:
        frames: list[Frame] = []
        for event in events:
            if not isinstance(event, End) and isinstance(event.block, ToolCall):
                self._native = False
            else:
                frames += (*self._opening, *self._writer.write(self._spaced(event)))
                self._opening = []
        for frame in frames:
            self._assembler.feed(frame)
        return frames

    def _spaced(self, event: Event) -> Event:
        """Clients join the blocks of a reply with nothing between them. Chat's writer parts its own."""
        match event:
            case Open(Text()):
                self._gap, self._spoken = _GAP if self._spoke else "", []
                self._spoke = self._codec.dialect is not Dialect.CHAT
            case Delta(Text() as block, text):
                self._spoken.append(text if self._spoken else self._gap + text)
                return Delta(block, self._spoken[-1])
            case Close(Text()):
                return Close(Text("".join(self._spoken)))
        return event
