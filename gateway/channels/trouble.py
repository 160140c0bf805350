"""Failures that are tried again: how long to pause, and what the log is told."""

import logging
import time
import traceback
from collections.abc import Iterable

from gateway.channels.interface import ChannelError

log = logging.getLogger(__name__)

_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 60
_FORGOTTEN_S = 300
_SHORTEST_SECRET = 6


class Censor:
    """Nothing leaves a channel, for a chat or for the log, without passing through this."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret removed]")
        return text

    def describe(self, error: Exception) -> str:
        foreseen = isinstance(error, ChannelError)
        return self(str(error) if foreseen else "".join(traceback.format_exception(error)))


class Trouble:
    """A streak of failures at one thing. Pauses double, and a cause that repeats is logged once."""

    def __init__(self, what: str, censor: Censor) -> None:
        self._what = what
        self._censor = censor
        self._cause = ""
        self._pause = 0.0
        self._last = time.monotonic()

    def pause_after(self, error: Exception) -> float:
        if time.monotonic() - self._last > _FORGOTTEN_S:
            self._cause, self._pause = "", 0
        if (cause := self._censor.describe(error)) != self._cause:
            log.warning("%s, and will try again: %s", self._what, cause)
        self._cause, self._last = cause, time.monotonic()
        self._pause = min(self._pause * 2 or _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        return self._pause


def demanded_pause(error: Exception) -> float:
    return error.retry_after if isinstance(error, ChannelError) else 0
