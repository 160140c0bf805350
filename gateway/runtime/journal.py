"""One log line for each turn and each cut."""

import logging

from gateway.runtime.events import Compacted, Event, Finished

log = logging.getLogger(__name__)


def write_line(event: Event) -> None:
    """A JSON formatter finds the event itself in the record's `event`."""
    if isinstance(event, Finished | Compacted) and log.isEnabledFor(logging.INFO):
        log.info("%r %s", event.session_key, _words(event), extra={"event": event})


def _words(event: Finished | Compacted) -> str:
    if isinstance(event, Compacted):
        return f"compacted from {event.tokens_before:,} to {event.tokens_after:,} tokens ({event.reason})"
    timing = f"{event.seconds:.1f} s" + (f", {event.queued:.1f} s of it queued" if event.queued >= 1 else "")
    if event.fault:
        return f"failed after {timing}: {event.fault.replace('_', ' ')}"
    usage = event.usage
    tokens = f"{usage.input:,} in ({usage.cache_read:,} cached), {usage.output:,} out"
    return f"answered by {event.model} in {timing}: {tokens}" if event.model else f"answered in {timing}"
