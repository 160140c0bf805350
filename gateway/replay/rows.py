"""The JSON objects in a file, whether it is one document or has one on each line."""

import codecs
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gateway.conversation.errors import SetupError

Row = dict[str, Any]


class Rows(NamedTuple):
    """`damaged` has the numbers of the lines that were left out."""

    rows: list[Any]
    damaged: list[int]


def read_rows(path: Path) -> Rows:
    text = _text(path)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        found = _lines(text)
        if len(found.rows) < max(len(found.damaged), 1):
            raise SetupError(
                f"{path} is neither JSON nor JSON Lines. See line {error.lineno}: {error.msg}."
            ) from None
        return found
    return Rows(document if isinstance(document, list) else [document], [])


def _text(path: Path) -> str:
    """A log that is still being written may end inside a character, which this decoder holds back."""
    try:
        data = path.read_bytes()
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text at byte {error.start}. Save it as UTF-8.") from None


def _lines(text: str) -> Rows:
    found = Rows([], [])
    for number, line in enumerate(text.split("\n"), start=1):
        if row := _row(line):
            found.rows.append(row)
        elif line.strip():
            found.damaged.append(number)
    return found


def _row(line: str) -> Row | None:
    with suppress(json.JSONDecodeError):
        if isinstance(row := json.loads(line), dict):
            return row
    return None
