"""What a tool may hand back: no configured secret, and no more than a set size."""

from dataclasses import dataclass

from gateway.settings import Settings

_NOTE_CHARS = 400
_SHORTEST_SECRET = 8
"""Anything shorter is a dummy, such as `ollama`, and hiding it would garble ordinary files."""


@dataclass(frozen=True)
class Output:
    limit: int
    secrets: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings) -> "Output":
        secrets = sorted(
            (each for each in settings.secrets if len(each) >= _SHORTEST_SECRET), key=len, reverse=True
        )
        return cls(settings.tools.max_output_chars, tuple(secrets))

    @property
    def page(self) -> int:
        """How much a tool can send beside a note on how to get the rest."""
        return self.limit - _NOTE_CHARS

    def hidden(self, text: str) -> str:
        """Do this before cutting a text, or half a secret would pass."""
        for secret in self.secrets:
            text = text.replace(secret, "[key removed]")
        return text

    def finished(self, text: str) -> str:
        text = self.hidden(text)
        if len(text) > self.limit:
            edge = self.page // 2
            note = f"[{len(text) - 2 * edge} characters left out. Ask for less to see them.]"
            text = f"{text[:edge]}\n{note}\n{text[-edge:]}"
        return text.encode(errors="replace").decode() or "(no output)"
