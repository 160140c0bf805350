"""The folder in which a coding agent works."""

import re
from collections.abc import Iterable

from gateway.clients.preamble import standing
from gateway.conversation.messages import Message

_FOLDER = re.compile(r"(?:[Ww]orking directory: |<cwd>)([^\n<]{1,1024})")


def project_in(opening: Iterable[Message]) -> str | None:
    """Only the client's own standing material is believed, not what a user or a tool wrote."""
    texts = (part.message.text for message in opening for part in standing(message))
    return next((found[1].strip() for text in texts if (found := _FOLDER.search(text))), None)
