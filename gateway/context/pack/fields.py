"""The pack and its items. Transcripts store them for good, so a new field needs a default.

Every item names the `entry` it came from, and has a `key` that outlasts shrinking.
"""

from collections.abc import Iterable
from typing import Literal, Self, get_args

from msgspec import Struct
from msgspec.structs import replace

from gateway.clients.tools import Action, Status
from gateway.context.pack.text import ends, fingerprint, head
from gateway.settings.policy import PackField, SummaryKind

FIELDS: tuple[PackField, ...] = get_args(PackField)
Finder = Literal["code", "model"]


class Item(Struct, frozen=True, kw_only=True):
    entry: str

    @property
    def key(self) -> str:
        return self.entry

    @property
    def essential(self) -> bool:
        """Whether `must_keep` covers this item when it covers its field."""
        return True

    def shrunk(self, size: int) -> Self:
        """The item in about `size` bytes, if it can be said in fewer words."""
        return self


class Quote(Item, frozen=True):
    """Words of the user's."""

    text: str
    timestamp: str

    def shrunk(self, size: int) -> Self:
        return replace(self, text=ends(self.text, max(size, 160)))


class Words(Item, frozen=True, omit_defaults=True):
    """`about` is the question or call that these words answer. It is not the user's own text."""

    text: str
    about: str = ""
    shortened: bool = False

    @property
    def key(self) -> str:
        return fingerprint(f"{self.entry} {self.about} {self.text[:40]}")

    def shrunk(self, size: int) -> Self:
        text = ends(self.text, size)
        return self if text == self.text else replace(self, text=text, shortened=True)


class Constraint(Quote, frozen=True):
    """One whole sentence of the user's. `retired_by` holds the later words that took it back."""

    number: int
    found_by: Finder = "code"
    retired_by: Quote | None = None

    @property
    def key(self) -> str:
        return fingerprint(self.text)

    def shrunk(self, size: int) -> Self:
        return self


class Agreement(Item, frozen=True):
    """A plan or rules that the assistant wrote. A `proposed` one still waits for the user's answer."""

    text: str
    basis: Literal["proposed", "requested", "approved"]

    @property
    def essential(self) -> bool:
        return self.basis != "proposed"

    def shrunk(self, size: int) -> Self:
        return replace(self, text=head(self.text, 2 * size))


class Identified(Item, frozen=True):
    id: str

    @property
    def key(self) -> str:
        return self.id


class Decision(Identified, frozen=True):
    decision: str
    reason: str
    date: str

    def shrunk(self, size: int) -> Self:
        return replace(self, decision=head(self.decision, size), reason=head(self.reason, size // 2))


class Todo(Identified, frozen=True):
    """`source` is a tool that rewrites a whole list, one that numbers its tasks, or the summariser."""

    status: Status
    content: str
    source: Literal["list", "task", "model"]
    blocked_by: tuple[str, ...] = ()

    @property
    def essential(self) -> bool:
        return self.status not in ("completed", "cancelled")

    def shrunk(self, size: int) -> Self:
        verbatim = self.essential and self.source != "model"
        return replace(self, content=head(self.content, max(size, 400) if verbatim else size))


class Artifact(Item, frozen=True):
    """`checksum` covers what the call showed: the whole file if `written`, else an excerpt or an edit."""

    path: str
    reason: Action
    line: int | None = None
    checksum: str | None = None

    @property
    def key(self) -> str:
        return self.path

    @property
    def essential(self) -> bool:
        return self.reason != "read"


class Contract(Item, frozen=True):
    name: str
    request: str
    response: str
    errors: str

    @property
    def key(self) -> str:
        return self.name

    def shrunk(self, size: int) -> Self:
        request, response, errors = (
            head(part, size // 2) for part in (self.request, self.response, self.errors)
        )
        return replace(self, request=request, response=response, errors=errors)


class Failure(Identified, frozen=True):
    """`resolved` is the summariser's word that the cause is gone, so the item may leave for room."""

    command: str
    result: str
    reason: str = ""
    resolved: bool = False

    @property
    def essential(self) -> bool:
        return not self.resolved

    def shrunk(self, size: int) -> Self:
        command, result = ends(self.command, size), ends(self.result, size)
        return replace(self, command=command, result=result, reason=head(self.reason, size))


class Summary(Item, frozen=True):
    """Covers the entries from `entry` to `last`, which was written at `timestamp`."""

    kind: SummaryKind
    text: str
    last: str
    timestamp: str

    @property
    def key(self) -> str:
        return f"{self.entry} {self.kind}"

    @property
    def essential(self) -> bool:
        return False

    def shrunk(self, size: int) -> Self:
        return replace(self, text=ends(self.text, 2 * size))


class Gap(Struct, frozen=True):
    """How many items of a field have left for lack of room, and the entries of the first and last to go."""

    field: PackField
    count: int
    first: str
    last: str


class Departure(Struct, frozen=True):
    field: PackField
    key: str
    reason: Literal["superseded", "no_room"]


class Pack(Struct, frozen=True):
    """Within a field the oldest item comes first. `task_goal` is the request, then each change to it."""

    memory_policy_version: str = "1.0"
    memory_pack_version: int = 0
    task_goal: tuple[Quote, ...] = ()
    hard_constraints: tuple[Constraint, ...] = ()
    agreements: tuple[Agreement, ...] = ()
    decisions: tuple[Decision, ...] = ()
    todo_state: tuple[Todo, ...] = ()
    artifact_refs: tuple[Artifact, ...] = ()
    interface_contracts: tuple[Contract, ...] = ()
    failed_attempts: tuple[Failure, ...] = ()
    summaries: tuple[Summary, ...] = ()
    user_words: tuple[Words, ...] = ()
    left_out: tuple[Gap, ...] = ()
    departed: tuple[Departure, ...] = ()
    """What left in this version on purpose. The checks refuse any other loss."""

    def items(self, field: PackField) -> tuple[Item, ...]:
        items: tuple[Item, ...] = getattr(self, field)
        return items

    def holding(self, field: PackField, items: Iterable[Item]) -> "Pack":
        return replace(self, **{field: tuple(items)})

    @property
    def entries(self) -> set[str]:
        """Every entry that the pack refers to."""
        return {
            *(item.entry for field in FIELDS for item in self.items(field)),
            *(rule.retired_by.entry for rule in self.hard_constraints if rule.retired_by),
            *(summary.last for summary in self.summaries),
        }
