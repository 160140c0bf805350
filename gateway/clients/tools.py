"""Reading what happened from a tool call and its result, whichever client ran it.

Anyone can plant text in a file or a web page, so a result counts as the user speaking only where the client
alone can have written it.
"""

import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import json_repair
from msgspec import Struct, convert

from gateway.conversation.messages import ToolCall, ToolResult
from gateway.settings.policy import ToolKind, ToolRule

Action = Literal["read", "written", "edited", "deleted"]
Status = Literal["pending", "in_progress", "blocked", "completed", "cancelled"]


class Touch(Struct, frozen=True):
    """`content` is as much of the file as the call showed."""

    path: str
    action: Action
    content: str | None = None
    line: int | None = None


class Task(Struct, frozen=True):
    """A todo, or a change to one: what is empty stays as it was."""

    id: str
    content: str = ""
    status: Status | None = None
    blocked_by: tuple[str, ...] = ()
    new: bool = False


class TaskList(Struct, frozen=True):
    """Replaces the list before it."""

    tasks: tuple[Task, ...]


class Said(Struct, frozen=True):
    """The user's own words, in answer to the question or call in `about`."""

    text: str
    about: str


class Approved(Struct, frozen=True):
    plan: str


Evidence = Touch | Task | TaskList | Said | Approved


class Outcome(Struct, frozen=True):
    """`command` is the same for two attempts at the same thing. `detail` is the rest of the input."""

    kind: ToolKind | None
    command: str
    detail: str
    output: str
    failed: bool
    evidence: tuple[Evidence, ...]


class _Known(Struct, frozen=True):
    kinds: dict[ToolKind, list[str]]
    arguments: dict[str, list[str]]
    statuses: dict[Status, list[str]]
    results: dict[str, str]


_ACTIONS: Mapping[str | None, Action] = {
    "read": "read",
    "write": "written",
    "edit": "edited",
    "delete": "deleted",
}
_PATCH_ACTIONS: Mapping[str, Action] = {"Add": "written", "Update": "edited", "Delete": "deleted"}
_PATCH_FILE = (
    r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)\n?(?:\*\*\* Move to: (.+)\n?)?((?:[-+ @].*\n?|\n)*+)"
)
_JS_STRING = r"""(?sx)(\bcmd["']?\s*:\s*)?
    ("(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'? | `(?:[^`\\]|\\.)*+`?)"""
_SEARCH = r"\b(?:grep|rg) "
_HEREDOC = r"""(?s)<<-?\s*["']?(\w+)["']?([^\n]*).*?(?:\n[ \t]*\1\b|\Z)"""


@cache
def _known() -> _Known:
    return convert(tomllib.loads(files(__package__).joinpath("tools.toml").read_text("utf-8")), _Known)


def _find(wording: str, output: str) -> re.Match[str] | None:
    return re.search(_known().results[wording], output)


def status_of(word: object) -> Status:
    named = (status for status, words in _known().statuses.items() if str(word).lower() in words)
    return next(named, "pending")


class Toolbox:
    """The tools that we know, and those that `rules` describe."""

    def __init__(self, rules: Mapping[str, ToolRule]) -> None:
        self._rules = {name: ToolRule(kind=kind) for kind, names in _known().kinds.items() for name in names}
        self._rules |= {name.lower(): rule for name, rule in rules.items()}

    def outcome(self, call: ToolCall, result: ToolResult) -> Outcome:
        use = _Use(call, result, self._rules.get(call.name.lower()))
        output = f"Refused by the user. {use.feedback}".strip() if use.refused else use.output
        return Outcome(use.kind, use.command(), use.detail(), output, use.failed(), tuple(use.evidence()))


class _Use:
    """One call with its result."""

    def __init__(self, call: ToolCall, result: ToolResult, rule: ToolRule | None) -> None:
        self.name, self.rule, self.flagged = call.name, rule, result.failed
        self.arguments = _object(call.arguments) or {"input": call.arguments}
        self.kind = rule.kind if rule else None
        if self.kind == "script" and self.argument("command"):
            self.kind = "shell"
        output = result.text.partition("\n<system-reminder>")[0]
        self.output = re.sub(_known().results["heading"], "", output)
        self.refused = bool(_find("refusal", self.output))
        feedback = _find("feedback", self.output) if self.refused else None
        self.feedback = feedback["text"].strip() if feedback else ""

    def argument(self, role: str) -> Any:
        chosen = getattr(self.rule, role, None)
        names = [chosen] if chosen else _known().arguments[role]
        return next((self.arguments[name] for name in names if self.arguments.get(name) is not None), None)

    def text(self, role: str) -> str:
        return _plain(self.argument(role))

    def commands(self) -> list[str]:
        if self.kind == "script":
            return [text for is_command, text in _strings(self.text("content")) if is_command]
        words = self.argument("command")
        if isinstance(words, list):
            return [_plain(words[-1] if words[1:2] in (["-c"], ["-lc"]) else words)]
        return [_plain(words)]

    def command(self) -> str:
        if self.kind in ("shell", "script") and any(commands := self.commands()):
            return "; ".join(commands)
        if self.kind in _ACTIONS:
            return f"{self.name} {self.text('path')}"
        if self.kind in ("patch", "script") and (touches := list(self.patched())):
            return " ".join([self.name, *(touch.path for touch in touches)])
        return self.name if self.kind in ("todos", "plan") else f"{self.name} {_plain(self.arguments)}"

    def detail(self) -> str:
        return self.text("todos" if self.kind == "todos" else "content") if self.kind else ""

    def failed(self) -> bool:
        if self.kind == "shell" and _find("silent", self.output) and re.search(_SEARCH, self.command()):
            return False
        if self.flagged or self.refused:
            return True
        if self.kind in ("shell", "script", "patch") and _find("exit", self.output):
            return True
        if self.kind == "patch" and _find("unapplied", self.output):
            return True
        return bool(_find("error", self.output)) and (self.kind != "read" or "\n" not in self.output.strip())

    def evidence(self) -> Iterator[Evidence]:
        if self.refused:
            if self.feedback and self.client_wrote_result():
                yield Said(self.feedback, f"refusing {self.command()}")
            return
        if self.kind in ("shell", "script") and not _find("unapplied", self.output):
            yield from self.patched()
        if not self.failed():
            yield from self.effects()
            yield from _checklist(self.arguments.get("task_progress"))
        elif self.kind in ("shell", "script") and not _find("unrun", self.output):
            # The step that failed may have come after the one that wrote.
            yield from (touch for touch in self.shell_touches() if touch.action != "read")

    def client_wrote_result(self) -> bool:
        if self.kind in ("read", "shell", "script"):
            return self.flagged and not _find("exit", self.output)
        return self.kind is not None

    def effects(self) -> Iterator[Evidence]:
        match self.kind:
            case "read" | "write" | "edit" | "delete":
                yield from self.touched()
            case "patch":
                yield from self.patched()
            case "shell" | "script":
                yield from self.shell_touches()
                yield from _scripted_plans(self.text("content"))
            case "todos":
                yield from _task_list(self.argument("todos"))
            case "task":
                yield from self.tasks()
            case "question":
                yield from self.answers()
            case "plan" if _find("approved", self.output):
                edited = _find("plan", self.output)
                yield Approved(edited["text"].strip() if edited else self.text("content"))

    def touched(self) -> Iterator[Touch]:
        line = self.text("line")
        content = self.output if self.kind == "read" else self.text("content")
        if path := self.text("path"):
            yield Touch(
                path, _ACTIONS[self.kind], content, int(line) if re.fullmatch(r"\d{1,9}", line) else None
            )

    def shell_touches(self) -> Iterator[Touch]:
        return (touch for command in self.commands() for touch in _shell_touches(command))

    def patched(self) -> Iterator[Touch]:
        if self.kind == "patch":
            return _patch_touches(self.text("content"))
        texts = (
            [text for _, text in _strings(self.text("content"))] if self.kind == "script" else self.commands()
        )
        applies = "apply_patch" in self.text("content") + self.text("command")
        return (touch for text in texts if applies for touch in _patch_touches(text))

    def tasks(self) -> Iterator[Task]:
        given, created = self.arguments, _find("created", self.output)
        if task_id := created["id"] if created else _plain(given.get("taskId")):
            status = status_of(given.get("status")) if created or "status" in given else None
            blockers = _names(given.get("addBlockedBy"))
            yield Task(task_id, _plain(given.get("subject")), status, blockers, new=bool(created))
            yield from (Task(other, blocked_by=(task_id,)) for other in _names(given.get("addBlocks")))

    def answers(self) -> Iterator[Said]:
        asked = {_plain(q.get("id", q.get("question"))): _plain(q.get("question")) for q in self.questions()}
        if opening := _find("answered", self.output):
            body = re.sub(_known().results["closing"], "", self.output[opening.end() :].rstrip())
            yield from _paired_answers(body, list(asked.values()))
        elif isinstance(answers := _object(self.output).get("answers"), dict):
            yield from (
                Said(_plain(_values(answer)), asked.get(key) or key) for key, answer in answers.items()
            )
        elif tagged := _find("tagged", self.output):
            yield Said(tagged["text"].strip(), self.text_of("question", "response", "result"))
        elif self.name.lower() not in _known().kinds["question"]:
            yield Said(self.output.strip(), self.text_of("question", "prompt"))

    def questions(self) -> list[dict[str, Any]]:
        return _objects(self.arguments.get("questions"))

    def text_of(self, *names: str) -> str:
        return next((_plain(self.arguments[name]) for name in names if name in self.arguments), self.name)


def _paired_answers(body: str, questions: list[str]) -> Iterator[Said]:
    """Reads `"question"="answer", …`. Neither side is escaped, so the known questions mark the seams."""
    known = "|".join(map(re.escape, questions))
    _, *parts = re.split(rf'(?:\A|, )"({known})"=', body)
    if not parts:
        yield Said(body, "questions")
    for question, answer in zip(parts[::2], parts[1::2], strict=True):
        yield Said(answer[1:-1] if answer.startswith('"') and answer.endswith('"') else answer, question)


def _task_list(todos: object) -> Iterator[TaskList]:
    if isinstance(todos, str):
        yield from _checklist(todos)
    elif isinstance(todos, list):
        yield TaskList(tuple(_task(number, todo) for number, todo in enumerate(_objects(todos), 1)))


def _task(number: int, todo: dict[str, Any]) -> Task:
    content = _plain(todo.get("content") or todo.get("step") or todo.get("title") or todo.get("text"))
    blockers = _names(todo.get("blocked_by"))
    return Task(_plain(todo.get("id", number)), content, status_of(todo.get("status")), blockers)


def _checklist(markdown: object) -> Iterator[TaskList]:
    boxes = enumerate(re.findall(r"(?m)^ *[-*] \[([ xX])\] +(.+)", _plain(markdown)), 1)
    if tasks := tuple(
        Task(str(n), text, "pending" if box == " " else "completed") for n, (box, text) in boxes
    ):
        yield TaskList(tasks)


def _scripted_plans(script: str) -> Iterator[TaskList]:
    for literal in re.findall(r"(?s)tools\.update_plan\((\{.{0,8000}?\})\s*\)", script):
        if isinstance(arguments := json_repair.loads(literal), dict):
            yield from _task_list(arguments.get("plan"))


def _patch_touches(patch: str) -> Iterator[Touch]:
    for verb, path, moved_to, body in re.findall(_PATCH_FILE, patch):
        added = "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith("+"))
        if moved_to:
            yield Touch(path.strip(), "deleted")
        yield Touch((moved_to or path).strip(), _PATCH_ACTIONS[verb], added)


def _strings(script: str) -> Iterator[tuple[bool, str]]:
    """The string literals of a JavaScript program, and whether each is a shell command."""
    for label, literal in re.findall(_JS_STRING, script):
        yield bool(label), re.sub(r"(?s)\\(u[\da-fA-F]{4}|.)", _unescaped, literal[1:-1])


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if code[1:] else {"n": "\n", "t": "\t", "r": "\r"}.get(code, code)


def _shell_touches(script: str) -> Iterator[Touch]:
    """The files that plain commands name outright. Patterns, variables and scratch files are passed over."""
    folder = ""
    for words in _simple_commands(script):
        if words[0] == "cd" and words[1:]:
            folder = posixpath.join(folder, words[1])
        for name, action in _operands(words):
            path = posixpath.normpath(posixpath.join(folder, name))
            if name and not re.search(r"[*?$`{]|^/(?:dev|tmp)/", path):
                yield Touch(path, action)


def _simple_commands(script: str) -> list[list[str]]:
    lexer = shlex.shlex(re.sub(_HEREDOC, r"\2", script)[:8000], posix=True, punctuation_chars=";&|<>\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(";&|\n"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return []
    return [words for words in commands if words]


def _operands(words: list[str]) -> list[tuple[str, Action]]:
    end = next((i for i, word in enumerate(words) if word.startswith(("<", ">", "&>"))), len(words))
    names = [word for word in words[1:end] if not word.startswith("-") and not word.isdigit()]
    match words[0], words[end : end + 2]:
        case "cat" | "echo" | "printf", [">" | ">>" as redirect, target] if words[end - 1] != "2":
            return [(target, "written" if redirect == ">" else "edited")]
        case "sed", _ if len(names) > 1:
            return [(names[-1], "edited" if any(word.startswith("-i") for word in words) else "read")]
        case "mv", _ if len(names) == 2:
            return [(names[0], "deleted"), (_destination(*names), "edited")]
    actions: dict[str, Action] = {"cat": "read", "tee": "written", "rm": "deleted"}
    return [(name, actions[words[0]]) for name in names if words[0] in actions]


def _destination(source: str, target: str) -> str:
    return target + posixpath.basename(source) if target.endswith("/") else target


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _names(value: object) -> tuple[str, ...]:
    return tuple(map(_plain, value)) if isinstance(value, list) else ()


def _values(value: object) -> object:
    return list(value.values()) if isinstance(value, dict) else value


def _plain(value: object) -> str:
    """Any JSON value as text without escapes, which would hide a secret from redaction."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_plain(item)}" for name, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_plain, value))
    return "" if value is None else str(value)
