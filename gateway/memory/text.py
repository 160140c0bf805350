"""Cutting and comparing text. Sizes are in bytes, which follow tokens across scripts."""

import re
import unicodedata
from collections.abc import Iterator

PASSAGE_BYTES = 900

_BREAKS = tuple(re.compile(rf"(?s).*(?:{mark})") for mark in (r"\n|[.!?]\s|[。！？]", r"[\s,;，；、]"))
_OVERLAP = 8


def valid(text: str) -> str:
    """`text` without the lone surrogates that JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", valid(text)).split())


def fold(text: str) -> str:
    """The form in which two spellings of one sentence are equal."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return one_line(re.sub(r'["“”`\xad\u200b-\u200f\u2060\ufeff]|\*\*', "", plain)).rstrip(" .!;。")


def head(text: str, size: int) -> str:
    return text[:size].encode(errors="replace")[:size].decode(errors="ignore")


def pieces(text: str) -> Iterator[tuple[int, str]]:
    """`text` in parts that fit a passage, each with its offset, cut between sentences where it has any."""
    start = 0
    while piece := head(text[start : start + PASSAGE_BYTES], PASSAGE_BYTES):
        step = len(piece)
        if start + step < len(text):
            found = next(filter(None, (each.match(piece, step // 2) for each in _BREAKS)), None)
            piece, step = (piece[: found.end()], found.end()) if found else (piece, step - _OVERLAP)
        if not piece.isspace():
            yield start + len(piece) - len(piece.lstrip()), piece.strip()
        start += step
