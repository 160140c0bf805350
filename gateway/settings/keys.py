"""What the schema allows at each place in a settings file."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel

KeyPath = tuple[str | int, ...]

ANY_NAME = "<name>"
"""Stands for a key that the user chooses, such as a provider's name."""


def children(kind: Any) -> dict[str, Any]:
    """The keys under a value of this type, each with its own type."""
    if get_origin(kind) is dict:
        return {ANY_NAME: get_args(kind)[1]}
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return {}


def kind_at(kind: Any, path: KeyPath) -> Any:
    for key in path:
        below = children(kind)
        kind = below.get(str(key), below.get(ANY_NAME))
    return kind


def all_paths(kind: Any) -> Iterator[tuple[str, ...]]:
    for key, child in children(kind).items():
        yield (key,)
        yield from ((key, *rest) for rest in all_paths(child))


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def squashed(key: str) -> str:
    """One spelling for `baseUrl`, `base_url` and `BASE_URL`."""
    return "".join(filter(str.isalnum, key)).lower()


def nearest(key: str, known: Iterable[str]) -> str | None:
    spellings = {squashed(name): name for name in known}
    return next((spellings[match] for match in get_close_matches(squashed(key), spellings)), None)
