"""Lets search go on without an optional part that is failing."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_PAUSE_S = 60


class PartError(Exception):
    """An embedding model or QMD has failed. The message names the cause and the fix."""


class Breaker:
    """After a failure it warns once, and stays `tripped` for a minute."""

    def __init__(self) -> None:
        self._until = 0.0

    @property
    def tripped(self) -> bool:
        return time.monotonic() < self._until

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except PartError as error:
            if not self.tripped:
                log.warning("%s Until then, memory is searched by its words alone.", error)
            self._until = time.monotonic() + _PAUSE_S
