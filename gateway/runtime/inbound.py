"""A request as the runtime sees it, whichever way it came in."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, json
from xxhash import xxh3_128_hexdigest

from gateway.context.items import Item
from gateway.context.sent import HistoryReader, Sent
from gateway.conversation.wire import Request


class Inbound(Struct, frozen=True):
    """`headers` have lower-case names and hold no gateway token."""

    owner: str
    headers: Mapping[str, str]
    request: Request
    system: Sequence[Item]
    items: Sequence[Item]
    options: bytes

    @classmethod
    async def read(
        cls, reader: HistoryReader, owner: str, headers: Mapping[str, str], request: Request
    ) -> "Inbound":
        """Raises `GatewayError` if a message has the wrong shape."""
        system = await reader.read(request.dialect, request.system)
        items = await reader.follow(request.dialect, request.history)
        fields = {name: value for name, value in request.fields.items() if name != "stream_options"}
        digests = {name: (await reader.digest(value)).hex() for name, value in fields.items()}
        options = json.encode([request.dialect, request.model, digests], order="sorted")
        return cls(owner, headers, request, system, items, options)

    @property
    def has_tools(self) -> bool:
        return bytes(self.request.fields.get("tools", b"[]")) not in (b"[]", b"null")

    @property
    def is_talk(self) -> bool:
        """Whether it brings user messages, and neither tools nor their results."""
        facts = (item.facts for item in self.items)
        talk = all(each.role == "user" and not each.results for each in facts)
        return talk and bool(self.items) and not self.has_tools

    @property
    def setting(self) -> bytes:
        """Stands for everything but the history. Key order and streaming make no difference."""
        return b"".join([self.options, *(item.facts.meaning for item in self.system)])

    @property
    def fingerprint(self) -> str:
        return xxh3_128_hexdigest(self.setting, Sent.of(self.items).trail.digests[-1])
