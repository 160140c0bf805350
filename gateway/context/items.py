"""Native messages with the few facts that a turn needs. A message seen before is never decoded again."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec import Raw, Struct, json
from xxhash import xxh3_64_digest, xxh3_128_intdigest

from gateway import clients
from gateway.cache import Cache
from gateway.context.tokens import Tokenizer
from gateway.conversation.messages import Block, Message, Reasoning, Role
from gateway.conversation.nesting import check_nesting
from gateway.conversation.wire import Dialect, Request
from gateway.dialects import codec_for
from gateway.dialects.native import load
from gateway.threads import offload

_KNOWN_VALUES = 4096
_DERIVED_BYTES = 16 * 2**20


class Facts(Struct, gc=False):
    role: Role
    digest: bytes
    """Of the JSON, whatever its spacing and key order."""
    marks: tuple[bytes, ...]
    """One for each block that counts when histories are matched. An aside has none."""
    meaning: bytes
    calls: tuple[str, ...]
    results: tuple[str, ...]
    standing: float
    """The share of its text that is standing material."""
    typed: bool
    summary: bool
    pointer: bool
    bound: bool
    tokens: int = -1
    """Counted when the message is first in a view, which most of a long history never is."""

    @property
    def size(self) -> int:
        """Roughly the bytes that remembering it takes."""
        return 550 + 100 * len(self.marks) + sum(map(len, (*self.calls, *self.results)))


class Item(Struct, frozen=True, gc=False):
    dialect: Dialect
    native: Raw
    facts: Facts

    def decode(self) -> Message:
        return codec_for(self.dialect).decode(self.native)


class Tools(Struct, frozen=True):
    tokens: int
    digest: bytes


class Reader:
    def __init__(self, tokenizer: Tokenizer, facts_bytes: int) -> None:
        self.tokenizer = tokenizer
        self._facts: Cache[tuple[Dialect, int], Facts] = Cache(facts_bytes)
        self._tools: Cache[int, Tools] = Cache(_KNOWN_VALUES)
        self._digests: Cache[int, bytes] = Cache(_KNOWN_VALUES)
        self._derived: Cache[Hashable, tuple[Item, ...]] = Cache(_DERIVED_BYTES)

    async def read(self, dialect: Dialect, natives: Sequence[Raw]) -> list[Item]:
        if not natives:
            return []
        keys = [(dialect, xxh3_128_intdigest(native)) for native in natives]
        facts = [self._facts.get(key) for key in keys]
        new = {key: native for key, native, known in zip(keys, natives, facts, strict=True) if not known}
        learned = await offload(
            sum(map(len, new.values())), lambda: {key: _facts(dialect, new[key]) for key in new}
        )
        return [
            Item(dialect, native, known or self._facts.put(key, learned[key], learned[key].size))
            for key, native, known in zip(keys, natives, facts, strict=True)
        ]

    async def derive(
        self, key: Hashable, dialect: Dialect, size: int, make: Callable[[], Iterable[Raw | None]]
    ) -> tuple[Item, ...]:
        """Messages that the gateway makes from `size` bytes. They are made once for each `key`."""
        if (items := self._derived.get((key, dialect))) is None:
            natives = await offload(size, lambda: [native.copy() for native in make() if native is not None])
            items = tuple(await self.read(dialect, natives))
            self._derived.put((key, dialect), items, 512 + sum(map(len, natives)))
        return items

    async def said(self, dialect: Dialect, text: str) -> tuple[Item, ...]:
        """The gateway's own text, in the user's role."""
        messages = [Message.of("user", text)] if text else []
        key = xxh3_128_intdigest(text.encode())
        return await self.derive(key, dialect, len(text), lambda: codec_for(dialect).encode(messages))

    async def digest(self, native: Raw) -> bytes:
        """Of any JSON value, whatever its spacing and key order."""
        key = xxh3_128_intdigest(native)
        return self._digests.get(key) or self._digests.put(
            key, await offload(len(native), lambda: _checked_digest(native))
        )

    async def count(self, items: Sequence[Item]) -> int:
        def fill() -> None:
            for item in uncounted:
                item.facts.tokens = self.tokenizer.message(item.decode())

        uncounted = [item for item in items if item.facts.tokens < 0]
        if uncounted:
            await offload(sum(len(item.native) for item in uncounted), fill)
        return sum(item.facts.tokens for item in items)

    async def tools(self, request: Request) -> Tools:
        def read() -> Tools:
            loaded = _loaded(request.field("tools"))
            return Tools(self.tokenizer.count(json.encode(loaded).decode()) if loaded else 0, _digest(loaded))

        native = request.fields.get("tools", b"")
        key = xxh3_128_intdigest(native)
        return self._tools.get(key) or self._tools.put(key, await offload(len(native), read))


def _loaded(tools: object) -> list[dict[str, object]]:
    """The definitions that open the prompt, as the model reads them."""
    return [
        {name: value for name, value in tool.items() if name != "cache_control"}
        for tool in (tools if isinstance(tools, list) else ())
        if isinstance(tool, dict) and not tool.get("defer_loading")
    ]


def _facts(dialect: Dialect, native: Raw) -> Facts:
    check_nesting(native)
    message = codec_for(dialect).decode(native)
    stable = clients.stable_system(message) if message.role == "system" else message
    return Facts(
        role=message.role,
        digest=_digest(json.decode(native)),
        marks=tuple(_mark(message.role, block) for block in clients.own_blocks(message)),
        meaning=_digest(stable),
        calls=tuple(call.id for call in message.calls),
        results=tuple(result.call_id for result in message.results),
        standing=_standing_share(message),
        typed=message.role == "user" and bool(clients.user_words(message)),
        summary=clients.is_summary(message),
        pointer=any(map(clients.is_unchanged_pointer, message.results)),
        bound=any(isinstance(block, Reasoning) and block.bound for block in message.blocks),
    )


def _standing_share(message: Message) -> float:
    parts = clients.standing(message)
    if not parts:
        return 0
    return min(1, sum(len(json.encode(part.message)) for part in parts) / len(json.encode(message)))


def _mark(role: Role, block: Block) -> bytes:
    return _digest((role, type(block).__name__, block))


def _checked_digest(native: Raw) -> bytes:
    check_nesting(native)
    return _digest(load(native))


def _digest(value: object) -> bytes:
    return xxh3_64_digest(json.encode(value, order="sorted"))
