"""Ways to shorten and compare text. Sizes are in bytes, which follow tokens across scripts."""

import hashlib
import re
from collections.abc import Callable

import xxhash

Count = Callable[[str], int]

_TROUBLE = r"(?i)error|fail|fatal|panic|exception|denied|not found|cannot|no such|\d passed|错误|失败"
_ESCAPES = r"\x1b\[[\d;?]*[A-Za-z]"
_OUR_TAGS = r"(?i)<(?=\s?/?\s?(?:user|assistant|tool|transcript|memory-pack|system-reminder)\b)"


def size_of(text: str) -> int:
    return len(text.encode(errors="replace"))


def checksum(content: str) -> str:
    """The start of what `sha256sum` prints for a file with this content."""
    return hashlib.sha256(content.encode(errors="replace")).hexdigest()[:16]


def fingerprint(text: str) -> str:
    return xxhash.xxh32_hexdigest(fold(text).encode(errors="replace"))


def one_line(text: str) -> str:
    return " ".join(text.split())


def fold(text: str) -> str:
    """The form in which two spellings of one sentence are equal."""
    return one_line(text).casefold().replace("’", "'").strip(" .!;。！；")


def inert(text: str) -> str:
    """Text from a tool or a model, unable to pass itself off as the user's or to close what holds it."""
    return re.sub(_OUR_TAGS, "‹", text)


def head(text: str, size: int) -> str:
    """At most `size` bytes of the beginning."""
    encoded = text.encode(errors="replace")
    if len(encoded) <= size:
        return text
    kept = encoded[: max(size - 3, 0)].decode(errors="ignore")
    return re.sub(r"(?<=\S)\s+[!-~]{0,16}\Z", "", kept) + "…"


def ends(text: str, size: int) -> str:
    """At most `size` bytes: the beginning and the end."""
    encoded = text.encode(errors="replace")
    if len(encoded) <= size:
        return text
    tail = encoded[len(encoded) - size // 3 :].decode(errors="ignore")
    return head(text, size - size // 3 - 1) + " " + re.sub(r"\A[!-~]{0,16}\s+", "", tail)


def gist(output: str, size: int) -> str:
    """A tool's output on one line of about `size` bytes: how it begins and ends, and what went wrong."""
    lines = list(dict.fromkeys(filter(None, map(one_line, re.sub(_ESCAPES, "", output).split("\n")))))
    whole = " | ".join(lines)
    if size_of(whole) <= size:
        return whole
    edges = ends(whole, size * 2 // 5)
    troubles = (head(line, 200) for line in lines if re.search(_TROUBLE, line) and line[:40] not in edges)
    trouble = ends(" | ".join(troubles), size * 3 // 5)
    edges = ends(whole, size - size_of(trouble))
    return edges if trouble in edges else f"{edges} (between: {trouble})"
