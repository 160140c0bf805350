"""Routing: which session a request belongs to, and who holds its history."""

import secrets
from itertools import islice
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from gateway import clients
from gateway.context.exchange import history_lookup, response_lookup
from gateway.context.sent import Sent
from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.wire import Dialect, Request
from gateway.runtime.inbound import Inbound
from gateway.runtime.lanes import LaneKey
from gateway.settings.schema import SessionSettings
from gateway.transcripts.store import Hit, Store

_KEY_HEADERS = ("x-session-key", "x-openclaw-session-key")
_LONGEST_KEY = 512
_REPLIES_TRIED = 64


class Route(Struct, frozen=True):
    """A session that is not `named` belongs to plain API calls. `after` is the response to go on from."""

    owner: str
    key: str
    client_held: bool
    named: bool = True
    identity: clients.Identity | None = None
    after: Hit | None = None

    @property
    def lane(self) -> LaneKey:
        return self.owner, self.key


class Router:
    def __init__(self, store: Store, settings: SessionSettings) -> None:
        self._store = store
        self._keyless = settings.keyless

    async def route(self, inbound: Inbound) -> Route:
        owner, key = inbound.owner, _explicit_key(inbound)
        if identity := clients.identify(inbound.headers, inbound.request):
            key = _checked(f"{key}/{identity.key}" if key else identity.key)
            return Route(owner, key, client_held=True, identity=identity)
        after = await self._previous_response(inbound)
        if after and key in (None, after.session_key):
            return Route(owner, after.session_key, client_held=False, named=key is not None, after=after)
        if key := key or self._shared_key(inbound):
            # A final assistant message is a prefill, and no sign of a history.
            earlier = islice(inbound.items, max(len(inbound.items) - 1, 0))
            return Route(owner, key, any(item.facts.role == "assistant" for item in earlier))
        known = await self._producer(inbound)
        return Route(owner, known or f"api:{secrets.token_hex(8)}", client_held=True, named=False)

    def _shared_key(self, inbound: Inbound) -> str | None:
        typed = clients.by_hand(inbound.headers) and inbound.is_talk and not inbound.system
        if not (self._keyless == "main" or (self._keyless == "auto" and typed)):
            return None
        user = _text_field(inbound.request, "user")
        return _checked(f"user:{user}") if user else "main"

    async def _previous_response(self, inbound: Inbound) -> Hit | None:
        request = inbound.request
        previous = (
            _text_field(request, "previous_response_id") if request.dialect is Dialect.RESPONSES else None
        )
        if not previous:
            return None
        if hit := await self._store.find(inbound.owner, [response_lookup(previous)]):
            return hit
        raise GatewayError(
            Fault.BAD_REQUEST,
            f"previous_response_id {previous[:100]!r} names no response that this gateway gave you. "
            "Use the id of one that it did, or send the whole history as `input`.",
        )

    async def _producer(self, inbound: Inbound) -> str | None:
        """The session that gave one of the replies in this history, under the same system prompt."""
        trail = Sent.of(inbound.items).trail
        newest_first = (n for n in reversed(range(len(trail.facts))) if trail.facts[n].role == "assistant")
        replies = list(islice(newest_first, _REPLIES_TRIED))
        # Some clients alter each reply. Theirs are known by the request that it answered.
        places = [*replies, *(n - 1 for n in replies[:1] if n)]
        lookups = [history_lookup(inbound.system, trail.hashes[n][-1]) for n in places]
        hit = await self._store.find(inbound.owner, lookups) if lookups else None
        return hit.session_key if hit else None


def without_routing(request: Request) -> Request:
    """The request without the fields that were meant for the gateway."""
    ours = ("sessionKey", "previous_response_id") if request.dialect is Dialect.RESPONSES else ("sessionKey",)
    return replace(
        request, fields={name: value for name, value in request.fields.items() if name not in ours}
    )


def _explicit_key(inbound: Inbound) -> str | None:
    """A header's key may be percent-encoded, as it is in our replies."""
    header = next(filter(None, map(inbound.headers.get, _KEY_HEADERS)), None)
    key = unquote(header) if header else _text_field(inbound.request, "sessionKey")
    return _checked(key) if key else None


def _checked(key: str) -> str:
    if len(key) > _LONGEST_KEY:
        raise GatewayError(
            Fault.BAD_REQUEST, f"The session key has {len(key)} characters. Use at most {_LONGEST_KEY}."
        )
    return key


def _text_field(request: Request, name: str) -> str | None:
    value = request.field(name)
    if value is None or isinstance(value, str):
        return value
    raise GatewayError(Fault.BAD_REQUEST, f"`{name}` must be a string.")
