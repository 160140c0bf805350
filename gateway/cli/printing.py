"""Output for people and for scripts. Whatever came from a transcript stays text in a terminal."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

import click
from msgspec import json
from rich.cells import cell_len

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_CONTROLS_IN_JSON = re.compile(r"[\x7f-\x9f]")


def inert(text: str) -> str:
    """`text` with each control character spelled out, so that a terminal obeys none."""
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    click.echo(inert(text))


def say_json(value: object, *, indent: int = 2) -> None:
    text = json.format(json.encode(value), indent=indent).decode()
    click.echo(_CONTROLS_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> None:
    """Numbers stand to the right. No cell is cut short, since it may be a key to copy."""
    table = [headings, *rows]
    cells = [
        [f"{cell:,}" if isinstance(cell, int) else inert(_one_line(cell)) for cell in row] for row in table
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(cell, int) for cell in column) for column in zip(*table, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(map(_padded, row, widths, numeric)).rstrip()
        click.secho(line, bold=True) if number == 0 else click.echo(line)


def local_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M}"


def _one_line(text: str) -> str:
    return re.sub(r"[\t\r\n]+", " ", text)


def _padded(cell: str, width: int, right: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if right else cell + padding
