"""The short block that brings the goal, the rules and the open work back to the end of a long prompt."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

from gateway.context.pack.fields import Pack, Todo
from gateway.context.pack.language import is_small_talk
from gateway.context.pack.text import Count, ends, head, inert, one_line

_FULLEST = 60
_RULES_FIRST = 3


def recitation(pack: Pack, count: Count, limit: int, *, in_mid_turn: bool) -> str:
    """The fullest block that fits `limit` tokens. In mid-turn it also recalls what the user last asked."""
    block = partial(_block, pack, _latest_request(pack) if in_mid_turn else "")
    too_full = bisect_left(range(_FULLEST), True, key=lambda detail: count(block(detail)) > limit)
    return block(too_full - 1) if too_full else ""


def _latest_request(pack: Pack) -> str:
    requests = (
        words for words in reversed(pack.user_words) if not (words.about or is_small_talk(words.text))
    )
    latest = next(requests, None)
    return (
        one_line(latest.text) if latest and all(latest.entry != goal.entry for goal in pack.task_goal) else ""
    )


def _block(pack: Pack, request: str, detail: int) -> str:
    """Rules are never shortened, and each step of `detail` shows one more of them."""
    size, most = min(60 + 15 * detail, 300), detail // _RULES_FIRST
    goals = pack.task_goal[:1] + pack.task_goal[1:][-1:]
    rules = [one_line(rule.text) for rule in pack.hard_constraints if not rule.retired_by]
    unfinished = {todo.id for todo in pack.todo_state if todo.essential}
    blocked = [todo for todo in pack.todo_state if todo.essential and _waits(todo, unfinished)]
    ready = [todo for todo in pack.todo_state if todo.essential and todo not in blocked]
    ready.sort(key=lambda todo: todo.status != "in_progress")
    done = [todo for todo in reversed(pack.todo_state) if todo.status == "completed"]
    files = [inert(one_line(file.path)) for file in reversed(pack.artifact_refs) if file.essential]
    lines = {
        "Goal": " Later: ".join(ends(one_line(goal.text), size) for goal in goals),
        "Latest request": ends(request, size),
        "Constraints": _some(rules, detail),
        "Done": _some(_contents(done, size), min(most, 3)),
        "Open": _some(_contents(ready[1:], size), most),
        "Blocked": _some(_contents(blocked, size), most),
        "Next": _some(_contents(ready[:1], size), detail),
        "Files": _some(files, min(most, 8)),
    }
    shown = (f"{label}: {text}" for label, text in lines.items() if text)
    return "\n".join((f"[Memory Pack v{pack.memory_pack_version}]", *shown))


def _waits(todo: Todo, unfinished: set[str]) -> bool:
    return todo.status == "blocked" or not unfinished.isdisjoint(todo.blocked_by)


def _contents(todos: Sequence[Todo], size: int) -> list[str]:
    return [head(inert(one_line(todo.content)), size) for todo in todos]


def _some(texts: Sequence[str], most: int) -> str:
    rest = [f"+{len(texts) - most} more"] if len(texts) > most > 0 else []
    return " | ".join((*texts[:most], *rest))
