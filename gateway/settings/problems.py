"""Validation errors, worded for the person who wrote the file. No value is shown: any may be a secret."""

from collections.abc import Iterable

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.settings.errors import SettingsError
from gateway.settings.keys import KeyPath, all_paths, children, dotted, kind_at, nearest

Problem = tuple[KeyPath, str]


def problems_in(error: ValidationError, model: type[BaseModel]) -> list[Problem]:
    return [(detail["loc"], _wording(detail, model)) for detail in error.errors()]


def refusal(source: object, problems: Iterable[Problem]) -> SettingsError:
    lines = [f"{dotted(path)}: {text}" if path else text for path, text in problems]
    return SettingsError(f"Cannot use {source}:" + "".join(f"\n  {line}" for line in lines))


def _wording(detail: ErrorDetails, model: type[BaseModel]) -> str:
    match detail["type"]:
        case "extra_forbidden":
            return f"unknown key. {_suggestion(detail['loc'], model)}"
        case "missing":
            return "is missing. Add it."
        case "model_type" | "dict_type":
            keys = ", ".join(children(kind_at(model, detail["loc"])))
            return f"should be an object, in braces, with keys such as {keys}."
        case "path_type":
            return "should be a path, in quotes."
        case _:
            return detail["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".") + "."


def _suggestion(path: KeyPath, model: type[BaseModel]) -> str:
    key, siblings = str(path[-1]), children(kind_at(model, path[:-1]))
    homes = [dotted(known) for known in all_paths(model) if known[-1] == key]
    if meant := homes[0] if homes else nearest(key, siblings):
        return f"Did you mean {meant}?"
    return f"The keys here are {', '.join(siblings)}."
