"""The pack as a model reads it.

The wrapper describes and never orders: told to carry on, a model does so over what the user forbade. Only the
user's text is printed raw. A goal or rule that stands in a printed message is marked there, and not repeated.
"""

from functools import cache
from importlib.resources import files

from gateway.context.pack.fields import (
    FIELDS,
    Agreement,
    Artifact,
    Constraint,
    Contract,
    Decision,
    Failure,
    Item,
    Pack,
    Quote,
    Summary,
    Todo,
    Words,
)
from gateway.context.pack.text import inert, one_line
from gateway.settings.policy import PackField

_HEADINGS: dict[PackField, str] = {
    "task_goal": "Goal, in the user's words",
    "hard_constraints": "The user's rules",
    "agreements": "Plans and rules that the assistant wrote",
    "decisions": "Decisions",
    "todo_state": "Todos",
    "artifact_refs": "Files",
    "interface_contracts": "Interfaces",
    "failed_attempts": "Failed attempts",
    "summaries": "Summaries",
    "user_words": "What the user said, in order",
}
_BASES = {
    "proposed": "not yet answered",
    "requested": "at the user's request",
    "approved": "approved by the user",
}


@cache
def prompt(name: str) -> str:
    return files(__package__).joinpath("prompts", f"{name}.md").read_text("utf-8").strip()


def render(pack: Pack) -> str:
    body = "".join(section(pack, field) for field in FIELDS) + _gaps(pack)
    return wrapped(pack, body) if body or pack.memory_pack_version else ""


def wrapped(pack: Pack, body: str) -> str:
    return f'<memory-pack version="{pack.memory_pack_version}">\n{prompt("wrapper")}\n{body}</memory-pack>'


def section(pack: Pack, field: PackField) -> str:
    """One field as `render` prints it."""
    if field == "user_words":
        marks = _marks(pack)
        return _listed(field, [_message(words, marks.get(words, [])) for words in pack.user_words])
    return alone(field, tuple(item for item in pack.items(field) if not _home(item, pack)))


def alone(field: PackField, items: tuple[Item, ...]) -> str:
    """A field as it is printed once the user's messages have left."""
    return _listed(field, [f"- {describe(item)}" for item in items])


def _listed(field: PackField, lines: list[str]) -> str:
    return "\n".join((f"\n## {_HEADINGS[field]}", *lines, "")) if lines else ""


def _home(item: Item, pack: Pack) -> Words | None:
    """The printed message in which a quote can be read. A rule that was taken back is always set apart."""
    if not isinstance(item, Quote) or (isinstance(item, Constraint) and item.retired_by):
        return None
    opening, _, close = (item.text, "", "") if isinstance(item, Constraint) else item.text.partition("… ")
    return next((words for words in pack.user_words if opening in words.text and close in words.text), None)


def _marks(pack: Pack) -> dict[Words, list[str]]:
    marks: dict[Words, list[str]] = {}
    for quote in (*pack.task_goal, *pack.hard_constraints):
        if home := _home(quote, pack):
            mark = f"#{quote.number}" if isinstance(quote, Constraint) else "goal"
            marks.setdefault(home, []).append(mark)
    return marks


def _message(words: Words, marks: list[str]) -> str:
    about = f"(in answer to: {inert(words.about)})\n" if words.about else ""
    label = " ".join(("user", *marks, *([f"shortened entry={words.entry}"] if words.shortened else [])))
    return f"{about}<{label}>{words.text}</user>"


def describe(item: Item) -> str:
    match item:
        case Constraint(retired_by=Quote() as by):
            return f'#{item.number} "{item.text}" was taken back by the user: "{by.text}"'
        case Constraint():
            return f"#{item.number} {item.text}"
        case Quote() | Words():
            return item.text
    return inert(one_line(_account(item)))


def _account(item: Item) -> str:
    match item:
        case Agreement():
            return f"({_BASES[item.basis]}, entry {item.entry}) {item.text}"
        case Decision():
            return _joined(item.decision, Why=item.reason) + (f" ({item.date})" if item.date else "")
        case Todo():
            name = f"{item.id} " if item.source == "task" or item.blocked_by else ""
            return _joined(f"[{item.status}] {name}{item.content}", After=", ".join(item.blocked_by))
        case Artifact():
            return f"{item.reason} {item.path}" + (f":{item.line}" if item.line else "")
        case Contract():
            return _joined(item.name, Request=item.request, Response=item.response, Errors=item.errors)
        case Failure():
            return (
                _joined(f"`{item.command}`", Result=item.result, Why=item.reason)
                + " (resolved)" * item.resolved
            )
        case Summary():
            source = (
                f"entry {item.entry}" if item.entry == item.last else f"entries {item.entry} to {item.last}"
            )
            return f"({item.kind.replace('_', ' ')}, {source}) {item.text}"
    raise TypeError(type(item))


def _joined(opening: str, **parts: str) -> str:
    return " | ".join((opening, *(f"{label}: {text}" for label, text in parts.items() if text)))


def _gaps(pack: Pack) -> str:
    gaps = "; ".join(f"{gap.count} of {gap.field} ({gap.first} to {gap.last})" for gap in pack.left_out)
    return (
        f"\nLeft out for lack of room, and still in the transcript under these entries: {gaps}.\n"
        if gaps
        else ""
    )
