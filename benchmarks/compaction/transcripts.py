"""What Clawgate wrote down, read as anyone with `jq` would read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import json

Entry = dict[str, Any]


@dataclass(frozen=True)
class Session:
    entries: Sequence[Entry]

    def of_type(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry["type"] == kind]

    @property
    def turns_after_a_cut(self) -> set[int]:
        """Counted from 0."""
        turns, found = 0, set()
        for entry in self.entries:
            turns += "turn" in entry
            if entry["type"] in ("compaction", "prune"):
                found.add(turns)
        return found

    def before(self, cut: Entry) -> list[Entry]:
        """The messages that `cut` stands for."""
        return list(takewhile(lambda entry: entry["id"] != cut["firstKeptEntryId"], self.of_type("message")))


def read_sessions(folder: Path) -> dict[str, Session]:
    files = (list(map(json.decode, path.read_bytes().splitlines())) for path in folder.glob("*.jsonl"))
    return {header["sessionKey"]: Session(entries) for header, *entries in files}
