"""What a check finds."""

from dataclasses import dataclass
from enum import Enum
from functools import partial


class Level(Enum):
    """Each value is a colour. A note is a fact or a check left out, and only a fault fails the command."""

    OK = "green"
    NOTE = "cyan"
    WARNING = "yellow"
    FAULT = "red"


@dataclass(frozen=True)
class Finding:
    """The gateway's own errors come with their fix in `text`."""

    level: Level
    text: str
    fix: str = ""


ok = partial(Finding, Level.OK)
note = partial(Finding, Level.NOTE)
warning = partial(Finding, Level.WARNING)
fault = partial(Finding, Level.FAULT)
