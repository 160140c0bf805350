"""`${VAR}` and `${VAR:-default}` in a file's strings. They are filled after parsing, so values stay text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gateway.settings.keys import KeyPath

_REFERENCE = re.compile(r"\$\{\s*(?P<name>\w+)\s*(?::-(?P<default>[^}]*))?\}")


def variables_in(value: Any) -> list[str]:
    return [found["name"] for found in _REFERENCE.finditer(value)] if isinstance(value, str) else []


def missing(value: Any, variables: Mapping[str, str], path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Each variable that has neither a value nor a default, with the place that asks for it."""
    if isinstance(value, str):
        for found in _REFERENCE.finditer(value):
            if found["default"] is None and found["name"] not in variables:
                yield path, found["name"]
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from missing(child, variables, (*path, key))


def fill(value: Any, variables: Mapping[str, str]) -> Any:
    """Replace every reference. A key whose references come to nothing is left out."""
    if isinstance(value, str):
        return _REFERENCE.sub(lambda found: variables.get(found["name"], found["default"]), value)
    if isinstance(value, list):
        return [fill(item, variables) for item in value]
    if isinstance(value, dict):
        filled = {key: fill(child, variables) for key, child in value.items()}
        return {key: child for key, child in filled.items() if child != "" or value[key] == ""}
    return value
