"""The child process of `grep`. It reads its job as JSON, and may import only the standard library."""

import faulthandler
import json
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

_MOST_LINES = 100
_CONTEXT_CHARS = 120


def _main(pattern: str, root: str, names: list[str], largest: int, seconds: int) -> None:
    # Ends this process even if the gateway is no longer there to do it.
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        regex = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        sys.exit(f"The pattern is not a regular expression: {error}. Put \\ before ( [ * + ? to find them.")
    found = (line for name in names for line in _matches(regex, Path(root, name), name, largest))
    for line in islice(found, _MOST_LINES):
        sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
    if next(found, None):
        sys.stdout.buffer.write(b"[More lines match. Narrow the pattern, path or glob.]")


def _matches(regex: re.Pattern[str], path: Path, name: str, largest: int) -> Iterator[str]:
    try:
        if path.stat().st_size > largest:
            yield f"{name}: too large to search"
            return
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError as error:
        yield f"{name}: {error.strerror}"
        return
    for number, ended in enumerate(re.findall(r".*\n|.+", text) if "\0" not in text else (), 1):
        if match := regex.search(line := ended.rstrip("\r\n")):
            start = max(min(match.start() - _CONTEXT_CHARS, len(line) - 2 * _CONTEXT_CHARS), 0)
            end = start + 2 * _CONTEXT_CHARS
            yield f"{name}:{number}:{'…' * (start > 0)}{line[start:end]}{'…' * (end < len(line))}"


if __name__ == "__main__":
    _main(**json.load(sys.stdin.buffer))
