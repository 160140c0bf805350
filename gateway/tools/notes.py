"""The tools over an owner's notes and the search index."""

from functools import partial

from gateway.memory import Memory
from gateway.tools.arguments import NUMBER, TEXT, positive, takes
from gateway.tools.tool import Arguments, Tool, ToolContext

_HITS = 8
_MOST_HITS = 30
_LINES = 100


def memory_tools(memory: Memory) -> list[Tool]:
    search = takes({"query": TEXT}, limit=NUMBER)
    return [
        Tool(
            "memory_search",
            "Search lasting notes from earlier sessions.",
            search,
            partial(_search, memory, "memory"),
        ),
        Tool(
            "memory_get",
            "Read a notes file.",
            takes({"file": TEXT}, start=NUMBER, lines=NUMBER),
            partial(_get, memory),
        ),
        Tool("memory_save", "Note a fact for later sessions.", takes({"text": TEXT}), partial(_save, memory)),
        Tool(
            "history_search",
            "Search this and past conversations.",
            search,
            partial(_search, memory, "sessions"),
        ),
    ]


async def _search(memory: Memory, source: str, arguments: Arguments, context: ToolContext) -> str:
    limit = min(positive(arguments, "limit", _HITS), _MOST_HITS)
    hits = await memory.of(context.owner).search(arguments["query"], source=source, limit=limit)
    return "\n\n".join(map(str, hits)) or "Nothing matches."


async def _get(memory: Memory, arguments: Arguments, context: ToolContext) -> str:
    start, lines = positive(arguments, "start", 1), positive(arguments, "lines", _LINES)
    return await memory.of(context.owner).get(arguments["file"], start, lines)


async def _save(memory: Memory, arguments: Arguments, context: ToolContext) -> str:
    notebook = memory.of(context.owner)
    saved = await notebook.save([arguments["text"]], project=context.project, session=context.session_key)
    return "Saved." if saved else "That is noted already."
