"""The todo list. It needs no store: the call is in the transcript, where the memory pack reads it."""

from gateway.tools.arguments import TEXT, takes
from gateway.tools.tool import Arguments, Tool, ToolContext

_STATUS = {"type": "string", "enum": ["pending", "in_progress", "completed"]}


async def _write(arguments: Arguments, context: ToolContext) -> str:
    todos = arguments["todos"]
    return f"{sum(todo['status'] == 'completed' for todo in todos)} of {len(todos)} todos are completed."


TODO_WRITE = Tool(
    "todo_write",
    "Replace the todo list of a long task.",
    takes({"todos": {"type": "array", "items": takes({"content": TEXT, "status": _STATUS})}}),
    _write,
)
