"""What a tool is. Plugins write theirs against these three names, and so do the built-in ones."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Arguments = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Whom a call is for. A call over MCP has no session. `workspace` may not exist yet."""

    owner: str
    workspace: Path
    session_key: str | None = None
    session_id: str | None = None
    project: str | None = None


@dataclass(frozen=True)
class Tool:
    """`parameters` is a JSON Schema for an object. `run` is given only arguments that fit it."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    run: Callable[[Arguments, ToolContext], Awaitable[str]]


class ToolError(Exception):
    """The call failed. The model reads the message, so it names the cause and what to try next."""
