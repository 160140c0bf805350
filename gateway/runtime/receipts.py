"""Receipts: a reply to a request with an `Idempotency-Key` is given again for a day, across restarts."""

from datetime import UTC, datetime, timedelta

from msgspec import Raw, Struct
from xxhash import xxh3_128_hexdigest

from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.wire import Reply
from gateway.dialects import codec_for
from gateway.runtime.inbound import Inbound
from gateway.runtime.routing import Route
from gateway.transcripts.entries import BaseEntry, ReceiptEntry
from gateway.transcripts.library import Library
from gateway.transcripts.store import Node
from gateway.transcripts.transcript import Transcript

_VALID = timedelta(hours=24)


class Claim(Struct, frozen=True):
    """An idempotency key, hashed so that no header reaches the disk, and the request that it stands for."""

    lookup: str
    fingerprint: str

    @classmethod
    def of(cls, inbound: Inbound, route: Route) -> "Claim | None":
        if not (key := inbound.headers.get("idempotency-key")):
            return None
        request = f"{route.key if route.named else ''}\n{inbound.fingerprint}"
        return cls(f"idempotency:{xxh3_128_hexdigest(key.encode())}", xxh3_128_hexdigest(request.encode()))

    def check(self, fingerprint: str | None) -> None:
        if fingerprint != self.fingerprint:
            raise GatewayError(
                Fault.CONFLICT,
                "This Idempotency-Key was used for a different request. Give each request a key of its own.",
            )

    def receipt(self, transcript: Transcript, parent: Node | BaseEntry | None, reply: Reply) -> ReceiptEntry:
        stamp = transcript.stamp(parent)
        return ReceiptEntry(*stamp, self.fingerprint, reply.dialect, Raw(reply.body), (self.lookup,))

    async def redeem(self, library: Library, owner: str) -> tuple[Transcript, Reply] | None:
        hit = await library.store.find(owner, [self.lookup])
        transcript = await library.open(hit.session_id) if hit else None
        if not (hit and transcript):
            return None
        receipt = await transcript.get(transcript.nodes.get(hit.entry_id), ReceiptEntry)
        if receipt is None or datetime.now(UTC) - datetime.fromisoformat(receipt.timestamp) > _VALID:
            return None
        self.check(receipt.fingerprint)
        return transcript, codec_for(receipt.dialect).read(bytes(receipt.body))
