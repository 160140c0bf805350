"""Hooks, as plugins write them."""

from dataclasses import dataclass

from gateway.tools.tool import Arguments, ToolContext


class Refusal(Exception):
    """Raised by a guard to say no. Its message goes to the caller or, for a tool call, to the model."""


@dataclass(frozen=True, kw_only=True)
class Session:
    owner: str
    key: str
    id: str
    project: str | None = None


@dataclass(frozen=True, kw_only=True)
class Turn:
    """`said` is all new text in the user's role, a client's reminders too. Tool results are not in it."""

    session: Session
    said: str
    reply: str = ""


@dataclass(frozen=True, kw_only=True)
class ToolUse:
    """A call to a tool that the gateway runs, in its own loop or over MCP."""

    context: ToolContext
    name: str
    arguments: Arguments
    result: str = ""
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class Compaction:
    session: Session
    tokens_before: int
    tokens_after: int | None = None


class Hooks:
    """Override what you need. A guard that raises or runs out of time refuses; an observer is only logged."""

    async def before_turn(self, turn: Turn) -> str | None:
        """A guard. Text that it returns is shown to the model after the new messages, and stays there."""
        return None

    async def after_turn(self, turn: Turn) -> None:
        """An observer, called once the reply is on disk."""

    async def before_tool(self, use: ToolUse) -> None:
        """A guard."""

    async def after_tool(self, use: ToolUse) -> None:
        """An observer."""

    async def before_compaction(self, compaction: Compaction) -> None:
        """An observer, which is waited for. No hook can prevent a cut."""

    async def after_compaction(self, compaction: Compaction) -> None:
        """An observer."""
