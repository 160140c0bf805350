"""What is taken out of text on its way into notes, and on its way out of the index."""

import re
from collections.abc import Collection, Iterator

from pydantic import SecretStr

from gateway.conversation.redaction import redact
from gateway.settings import Settings

_SECRET_HEADER = re.compile(r"(?i)key|token|auth|secret|cookie|pass")


class Privacy:
    def __init__(self, settings: Settings) -> None:
        self._drop = settings.compaction.policy.drop
        self._secrets = set(_secrets(settings.model_dump(warnings=False)))

    def for_notes(self, text: str) -> str:
        return self._without(self._drop, text)

    def without_keys(self, text: str) -> str:
        return self._without({"api_keys"}.intersection(self._drop), text)

    def _without(self, classes: Collection[str], text: str) -> str:
        """The placeholder names no entry, so a note reads the same whichever session it comes from."""
        return redact(text, "", classes, self._secrets).replace(" removed, entry ]", " removed]")


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value().removeprefix("Bearer ")
    elif isinstance(value, dict):
        for key, child in value.items():
            if key == "headers" and isinstance(child, dict):
                child = {name: each for name, each in child.items() if _SECRET_HEADER.search(name)}
            yield from _secrets(child)
