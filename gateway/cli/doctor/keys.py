"""Keys as people paste them, and variables that do not arrive."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gateway.cli.doctor.findings import Finding, warning

_STARTUP_FILES = (".zshenv", ".zprofile", ".zshrc", ".profile", ".bash_profile", ".bashrc")
_BLEMISHES = {
    r"^\s|\s$": "has a space or line break at one end",
    r"(?i)^\s*bearer\s": 'starts with "Bearer", which is added for you',
    r"^\s*[\"'“‘]|[\"'”’]\s*$": "has quotes that are part of its value",
    r"\S\s+\S": "has a space inside it",
    r"(?i)^\s*(<.*>|\$.*|(sk-)?(your[_-].*(key|token).*|x{3,}|\.{3}))\s*$": "is a placeholder",
}


def check_key(place: str, key: str) -> Iterator[Finding]:
    if blemish := next((words for sign, words in _BLEMISHES.items() if re.search(sign, key)), None):
        yield warning(f"{place} {blemish}.", "Paste the key alone, as its issuer gave it.")


def check_inherited(name: str) -> Iterator[Finding]:
    """Says why a variable that the user believes to be set is not."""
    if os.environ.get(name, "").strip():
        return
    for file, text in _startup_files():
        if re.search(rf"(?m)^[ \t]*export[ \t]+(\w+[ \t]+)*{re.escape(name)}\b", text):
            fix = (
                f"Open a new terminal, or run: source ~/{file}. A service or desktop app reads no such file."
            )
            yield warning(f"~/{file} exports {name}, but this process did not inherit it.", fix)
            return
        if re.search(rf"(?m)^[ \t]*{re.escape(name)}=", text):
            fix = f"Write `export {name}=…` there, and open a new terminal."
            yield warning(f"~/{file} sets {name} without exporting it, so no program inherits it.", fix)
            return


def _startup_files() -> Iterator[tuple[str, str]]:
    for file in _STARTUP_FILES:
        with suppress(OSError):
            yield file, (Path.home() / file).read_text(encoding="utf-8-sig", errors="replace")
