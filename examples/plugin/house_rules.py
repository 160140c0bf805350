"""A tool that counts words, and a guard that keeps the model from changing some files."""

from collections.abc import Mapping
from fnmatch import fnmatch
from typing import Any

from gateway.plugin import Hooks, Refusal, Registry, Tool, ToolContext, ToolUse


async def count_words(arguments: Mapping[str, Any], context: ToolContext) -> str:
    return f"{len(arguments['text'].split())} words"


class Protect(Hooks):
    def __init__(self, patterns: list[str]) -> None:
        self.patterns = patterns

    async def before_tool(self, use: ToolUse) -> None:
        if use.name in ("write", "edit"):
            name = (use.context.workspace / use.arguments["path"]).resolve().name
            if any(fnmatch(name, pattern) for pattern in self.patterns):
                raise Refusal(f"{name} is protected. Ask the user to change it.")


def register(registry: Registry) -> None:
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    registry.add_tool(Tool("count_words", "Count the words in a text.", schema, count_words))
    registry.add_hooks(Protect(registry.options.get("protect", [])))
