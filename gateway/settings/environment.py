"""The environment and `.env` files: `CLAWGATE_…` overrides, and values for `${VAR}`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_origin

import json5
from pydantic.alias_generators import to_snake
from pydantic_settings import BaseSettings, DotEnvSettingsSource

from gateway.settings.errors import SettingsError
from gateway.settings.files import Document
from gateway.settings.keys import ANY_NAME, all_paths, children, kind_at, nearest, squashed
from gateway.settings.schema import Settings

PREFIX = "CLAWGATE_"
SEPARATOR = "__"


@dataclass(frozen=True)
class Override:
    variable: str
    path: tuple[str, ...]
    value: Any


def read_variables(dotenvs: Sequence[Path]) -> dict[str, str]:
    """The environment laid over `.env` files, of which the last wins. A blank variable counts as unset."""
    layers = [*map(_read_dotenv, dotenvs), os.environ]
    return {
        name: value.strip() for layer in layers for name, value in layer.items() if value and value.strip()
    }


def find_overrides(variables: Mapping[str, str], document: Document) -> Iterator[Override]:
    """The settings that variables give, outermost first. Other `CLAWGATE_…` variables are left alone."""
    for name in sorted(name for name in variables if name.startswith(PREFIX)):
        if SEPARATOR in name:
            path = _path(name, document)
            yield Override(name, path, _decode(name, variables[name], kind_at(Settings, path)))
        elif meant := _misspelt(name):
            raise SettingsError(f"The variable {name} is not a setting. Did you mean {meant}?")


def variable_for(path: Sequence[str]) -> str:
    return PREFIX + SEPARATOR.join(to_snake(key).upper() for key in path)


def _read_dotenv(path: Path) -> Mapping[str, str | None]:
    try:
        return DotEnvSettingsSource(
            BaseSettings, env_file=path, env_file_encoding="utf-8-sig", case_sensitive=True
        ).env_vars
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _path(variable: str, document: Any) -> tuple[str, ...]:
    """Spell a variable's parts as the schema does, or for a name of the user's, as the file does."""
    path: tuple[str, ...] = ()
    for part in variable.removeprefix(PREFIX).split(SEPARATOR):
        known = children(kind_at(Settings, path))
        written = document if isinstance(document, dict) else {}
        names = [*written, part.lower()] if ANY_NAME in known else known
        key = next((name for name in names if squashed(name) == squashed(part)), None)
        if key is None:
            meant = nearest(part, known)
            hint = f"Did you mean {to_snake(meant).upper()} for {part}?" if meant else "Unset it."
            raise SettingsError(f"The variable {variable} is not a setting. {hint}")
        path, document = (*path, key), written.get(key)
    return path


def _decode(variable: str, text: str, kind: Any) -> Any:
    if get_origin(kind) not in (list, tuple) and not (children(kind) and text.startswith("{")):
        return text
    try:
        return json5.loads(text)
    except ValueError:
        raise SettingsError(
            f'The variable {variable} must hold JSON, such as ["a", "b"] or {{"a": "b"}}.'
        ) from None


def _misspelt(variable: str) -> str | None:
    """The setting that this variable would name if its underscores were doubled."""
    paths = ([key.replace(ANY_NAME, "default") for key in path] for path in all_paths(Settings) if path[1:])
    return next((name for name in map(variable_for, paths) if squashed(name) == squashed(variable)), None)
