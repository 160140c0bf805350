"""Stop sequences, kept for providers that cannot: Responses has none, and the others refuse some."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gateway.conversation.events import Close, Delta, End, Event
from gateway.conversation.messages import Text


class Stops:
    """Text that may be the start of a sequence is held back. After a whole one, only the end passes."""

    def __init__(self, sequences: Sequence[str]) -> None:
        ordered = sorted(filter(None, sequences), key=len)
        self._pattern = re.compile("|".join(map(re.escape, ordered))) if ordered else None
        self._reach = len(ordered[-1]) if ordered else 0
        self._sent: list[str] = []
        self._held = ""
        self._stopped = False

    def apply(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if self._stopped:
                yield from [End("end", event.usage)] if isinstance(event, End) else ()
            elif self._pattern and isinstance(event, Delta | Close) and isinstance(event.block, Text):
                yield from self._text(self._pattern, event)
            else:
                yield event

    def _text(self, pattern: re.Pattern[str], event: Delta | Close) -> Iterator[Event]:
        text = self._held + (event.text if isinstance(event, Delta) else "")
        # Any sequence that starts before this point has had room to finish.
        settled = len(text) if isinstance(event, Close) else max(len(text) - self._reach + 1, 0)
        if (found := pattern.search(text)) and found.start() < settled:
            settled, self._stopped = found.start(), True
        self._held = text[settled:]
        if settled:
            self._sent.append(text[:settled])
            yield Delta(Text(""), text[:settled])
        if self._stopped or isinstance(event, Close):
            yield Close(Text("".join(self._sent)))
            self._sent.clear()
