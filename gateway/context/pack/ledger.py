"""A pack while it is being brought up to date: first by the evidence, then by proposals.

An essential item leaves only through `_supersede`, which leaves a record for the checks.
"""

from collections.abc import Container, Iterable, Sequence
from typing import TypeVar, assert_never

from msgspec.structs import replace

from gateway.clients.tools import Approved, Task, TaskList, Touch
from gateway.context.pack import language, retraction
from gateway.context.pack.events import Acted, Event, Reader, Recapped, Record, Replied, Span, Spoke
from gateway.context.pack.fields import (
    Agreement,
    Artifact,
    Constraint,
    Departure,
    Failure,
    Finder,
    Item,
    Pack,
    Quote,
    Summary,
    Todo,
    Words,
)
from gateway.context.pack.proposals import Proposal
from gateway.context.pack.text import checksum, ends, fingerprint, gist, head, one_line
from gateway.settings.policy import PackField

ItemT = TypeVar("ItemT", bound=Item)

_GOAL = 1200
_GOAL_CHANGES = 5
_SUGGESTED_TODOS = 25
_PLAN = 4000
_RECAP = 4000
_LAST_REPLY = 1200
_COMMAND = 200
_RESULT = 240
_PATH = 500


def _by_key(items: Iterable[ItemT]) -> dict[str, ItemT]:
    return {item.key: item for item in items}


def _renew(items: dict[str, ItemT], item: ItemT) -> None:
    """Put `item` last, in place of an earlier state of itself."""
    items.pop(item.key, None)
    items[item.key] = item


class Ledger:
    def __init__(self, pack: Pack, reader: Reader) -> None:
        self._start, self._reader = pack, reader
        self._goals = _by_key(pack.task_goal)
        self._rules = _by_key(pack.hard_constraints)
        self._agreements = _by_key(pack.agreements)
        self._decisions = _by_key(pack.decisions)
        self._todos = _by_key(pack.todo_state)
        self._files = _by_key(pack.artifact_refs)
        self._contracts = _by_key(pack.interface_contracts)
        self._failures = _by_key(pack.failed_attempts)
        self._summaries = _by_key(pack.summaries)
        self._words = {(words.about, words.text): words for words in pack.user_words}
        self._times: dict[str, str] = {}
        self._departed: list[Departure] = []
        self._last_reply: Replied | None = None

    def pack(self) -> Pack:
        return replace(
            self._start,
            task_goal=tuple(self._goals.values()),
            hard_constraints=tuple(self._rules.values()),
            agreements=tuple(self._agreements.values()),
            decisions=tuple(self._decisions.values()),
            todo_state=tuple(self._todos.values()),
            artifact_refs=tuple(self._files.values()),
            interface_contracts=tuple(self._contracts.values()),
            failed_attempts=tuple(self._failures.values()),
            summaries=tuple(sorted(self._summaries.values(), key=lambda summary: summary.timestamp)),
            user_words=tuple(self._words.values()),
            departed=tuple(self._departed),
        )

    def read(self, span: Span) -> "Ledger":
        return self.witness(self._reader.events(span))

    def witness(self, events: Iterable[Event]) -> "Ledger":
        for event in events:
            match event:
                case Spoke(record, words):
                    self._hear(words, record.timestamp)
                case Replied():
                    self._reply(event)
                case Recapped(record, text):
                    self._summarise(record, text, _RECAP)
                case Acted():
                    self._act(event)
                case _:
                    assert_never(event)
        return self

    def note_last_reply(self, unless: Container[str]) -> None:
        """Where no model has summarised, the assistant's last words say best how things stood."""
        if (reply := self._last_reply) and reply.record.id not in unless:
            self._summarise(reply.record, f"The assistant said: {reply.text}", _LAST_REPLY)

    def accept(self, proposal: Proposal) -> None:
        for goal in proposal.goals:
            self._aim(goal)
        self._adopt(proposal.constraints)
        for retirement in proposal.retirements:
            self._retire(retirement.constraint, retirement.by)
        for ruling in proposal.rulings:
            self._supersede("decisions", self._decisions, ruling.replaces)
            self._decisions.setdefault(ruling.decision.key, ruling.decision)
        for note in proposal.explanations:
            if failure := self._failures.get(note.failure):
                reason = note.reason or failure.reason
                self._failures[failure.key] = replace(failure, reason=reason, resolved=note.resolved)
        self._suggest(proposal.todos)
        self._contracts |= _by_key(proposal.contracts)
        self._summaries |= _by_key(proposal.summaries)

    def _adopt(self, quotes: Iterable[Quote]) -> None:
        """The summariser's rules come after the words were heard, so those that follow are heard again."""
        new = [
            q for q in quotes if fingerprint(q.text) not in self._rules and not retraction.retracts(q.text)
        ]
        if not new:
            return
        for rule in new:
            self._lay_down(rule, "model")
        unchecked = {fingerprint(rule.text): rule for rule in new}
        known = [rule.text for rule in self._rules.values()]
        retractions: dict[str, tuple[str, str]] = {}
        for words in reversed(self._words.values()):
            for sentence in reversed(language.sentences(words.text)):
                key = fingerprint(sentence)
                if (quote := unchecked.pop(key, None)) and key in retractions:
                    text, entry = retractions[key]
                    self._retire(
                        quote.text, Quote(text, self._times.get(entry, quote.timestamp), entry=entry)
                    )
                elif taken := retraction.taken_back(sentence, known):
                    retractions[fingerprint(taken)] = sentence, words.entry

    def _supersede(self, field: PackField, items: dict[str, ItemT], key: str) -> None:
        if items.pop(key, None):
            self._departed.append(Departure(field, key, "superseded"))

    def _hear(self, words: Words, timestamp: str) -> None:
        self._times[words.entry] = timestamp
        self._words.pop((words.about, words.text), None)
        self._words[words.about, words.text] = words
        if not words.about:
            self._settle_offer(language.approves(words.text))
            if language.changes_goal(words.text) or not (self._goals or language.is_small_talk(words.text)):
                self._aim(Quote(ends(words.text, _GOAL), timestamp, entry=words.entry))
        rules = set(language.rules(words.text))
        for sentence in language.sentences(words.text):
            quote = Quote(sentence, timestamp, entry=words.entry)
            standing = (rule.text for rule in self._rules.values() if not rule.retired_by)
            if rule := retraction.taken_back(sentence, standing):
                self._retire(rule, quote)
            elif sentence in rules and not retraction.retracts(sentence):
                self._lay_down(quote, "code")

    def _aim(self, goal: Quote) -> None:
        """The first request stays for good. The oldest change to it is superseded by enough later ones."""
        if all(goal.entry != known.entry and goal.text != known.text for known in self._goals.values()):
            request, *changes = *self._goals.values(), goal
            changes.sort(key=lambda change: change.timestamp)
            self._goals = _by_key((request, *changes))
            for old in changes[:-_GOAL_CHANGES]:
                self._supersede("task_goal", self._goals, old.key)

    def _lay_down(self, quote: Quote, found_by: Finder) -> None:
        """Saying a rule again changes nothing, unless it had been taken back before then."""
        known = self._rules.get(fingerprint(quote.text))
        if known is None or (known.retired_by and known.retired_by.timestamp <= quote.timestamp):
            number = (
                known.number if known else max((rule.number for rule in self._rules.values()), default=0) + 1
            )
            rule = Constraint(quote.text, quote.timestamp, number, found_by, entry=quote.entry)
            self._rules[rule.key] = rule

    def _retire(self, text: str, by: Quote) -> None:
        rule = self._rules.get(fingerprint(text))
        if rule and not rule.retired_by and rule.timestamp <= by.timestamp:
            self._rules[rule.key] = replace(rule, retired_by=by)

    def _reply(self, reply: Replied) -> None:
        self._last_reply = reply
        if not reply.final:
            return
        entry = reply.record.id
        request = next((words.text for words in reversed(self._words.values()) if not words.about), "")
        self._settle_offer(approved=False)
        if language.asks_for_plan(request):
            text = language.asked_for(self._reader.clean(reply.text, entry), request)
            self._agree(Agreement(head(text, _PLAN), "requested", entry=entry))
        elif language.offers_plan(reply.text):
            self._agree(
                Agreement(head(self._reader.clean(reply.text, entry), _PLAN), "proposed", entry=entry)
            )

    def _agree(self, agreement: Agreement) -> None:
        for same in [old for old in self._agreements.values() if old.text == agreement.text]:
            self._supersede("agreements", self._agreements, same.key)
        self._agreements[agreement.key] = agreement

    def _settle_offer(self, approved: bool) -> None:
        offer = next(reversed(self._agreements.values()), None)
        if offer and offer.basis == "proposed":
            del self._agreements[offer.key]
            if approved:
                self._agree(replace(offer, basis="approved"))

    def _summarise(self, record: Record, text: str, size: int) -> None:
        text = ends(one_line(self._reader.clean(text, record.id)), size)
        _renew(
            self._summaries,
            Summary("conversation_history", text, record.id, record.timestamp, entry=record.id),
        )

    def _act(self, act: Acted) -> None:
        entry, outcome = act.record.id, act.outcome
        if outcome.failed:
            command = ends(one_line(self._reader.clean(outcome.command, entry)), _COMMAND)
            result = gist(self._reader.clean(outcome.output, entry), _RESULT)
            _renew(self._failures, Failure(act.attempt, command, result, entry=entry))
        elif self._failures:
            self._supersede("failed_attempts", self._failures, act.attempt)
        for evidence in outcome.evidence:
            match evidence:
                case Touch():
                    self._touch(evidence, entry)
                case Task():
                    self._update_task(evidence, entry)
                case TaskList(tasks):
                    self._replace_list(tasks, entry)
                case Approved(plan) if plan:
                    self._settle_offer(approved=False)
                    self._agree(
                        Agreement(head(self._reader.clean(plan, entry), _PLAN), "approved", entry=entry)
                    )

    def _touch(self, touch: Touch, entry: str) -> None:
        path = head(self._reader.clean(touch.path, entry), _PATH)
        known = self._files.get(path)
        if touch.action != "read" or not (known and known.essential):
            seen = checksum(touch.content) if touch.content else None
            _renew(self._files, Artifact(path, touch.action, touch.line, seen, entry=entry))

    def _update_task(self, task: Task, entry: str) -> None:
        name = self._reader.clean(f"#{task.id}", entry)
        content = self._reader.clean(task.content, entry)
        if task.new:
            self._vacate(name, content)
        todo = self._todos.get(name) or Todo(name, "pending", "", "task", entry=entry)
        blockers = (self._reader.clean(f"#{blocker}", entry) for blocker in task.blocked_by)
        self._todos[name] = replace(
            todo,
            entry=entry,
            status=task.status or todo.status,
            content=content or todo.content,
            blocked_by=tuple(dict.fromkeys((*todo.blocked_by, *blockers))),
        )

    def _vacate(self, name: str, content: str) -> None:
        """A new session numbers its tasks from 1 again. One in the way is then known by its words."""
        self._supersede("todo_state", self._todos, fingerprint(content))
        old = self._todos.get(name)
        if old is None or old.content in ("", content):
            return
        alias = fingerprint(old.content)
        todos = (replace(todo, id=alias) if todo is old else todo for todo in self._todos.values())
        self._todos = _by_key(
            replace(todo, blocked_by=tuple(alias if other == name else other for other in todo.blocked_by))
            for todo in todos
        )

    def _replace_list(self, tasks: Sequence[Task], entry: str) -> None:
        """A list's own ids change with every rewrite, so its todos are known by their words."""
        contents = {task.id: self._reader.clean(task.content, entry) for task in tasks}
        for todo in [todo for todo in self._todos.values() if todo.essential and todo.source != "task"]:
            self._supersede("todo_state", self._todos, todo.key)
        for task in tasks:
            if content := self._reader.clean(task.content, entry):
                blockers = tuple(
                    fingerprint(contents[name]) if name in contents else self._reader.clean(name, entry)
                    for name in task.blocked_by
                )
                status = task.status or "pending"
                _renew(
                    self._todos, Todo(fingerprint(content), status, content, "list", blockers, entry=entry)
                )

    def _suggest(self, todos: Iterable[Todo]) -> None:
        """The summariser keeps the todos only while no tool does, and never changes a tool's."""
        if any(todo.essential and todo.source != "model" for todo in self._todos.values()):
            return
        for todo in todos:
            known = self._todos.get(todo.key, todo)
            room = (
                todo.key in self._todos or sum(t.essential for t in self._todos.values()) < _SUGGESTED_TODOS
            )
            if known.source == "model" and known.content and room:
                self._todos[todo.key] = replace(known, status=todo.status, blocked_by=todo.blocked_by)
