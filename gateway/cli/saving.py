"""Writing an export to a file or to standard output."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from gateway.cli.printing import inert
from gateway.conversation.errors import SetupError


def write_out(parts: Iterable[str], path: Path | None) -> None:
    """A pipe or a file gets the text unchanged. A new file is readable by its owner alone."""
    if path is None or str(path) == "-":
        for part in parts:
            click.echo(inert(part) if sys.stdout.isatty() else part.encode(), nl=False)
        return
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(part.encode() for part in parts)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Choose another with --output.") from None
    click.echo(f"Wrote {path}.", err=True)
