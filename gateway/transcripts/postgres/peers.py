"""How gateways on one database take turns and talk."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from datetime import timedelta
from itertools import count
from uuid import uuid4

from gateway.conversation.errors import GatewayError
from gateway.transcripts.postgres.database import UNSYNCED, Database, digest
from gateway.transcripts.postgres.leases import Leases
from gateway.transcripts.postgres.lines import Lines
from gateway.transcripts.store import Echo

CURRENT = "FROM sessions WHERE lane = %(lane)s ORDER BY generation DESC, id DESC LIMIT 1"

_LEAVE = f"""
INSERT INTO echoes VALUES (%(session_id)s, %(fingerprint)s, %(we)s, now() + %(life)s, %(dialect)s, %(body)s)
ON CONFLICT (session, fingerprint) DO UPDATE
SET gateway = excluded.gateway, until = excluded.until, body = excluded.body
RETURNING {UNSYNCED}
"""
_ECHO = f"""
SELECT session, dialect, body FROM echoes
WHERE session = (SELECT id {CURRENT})
AND fingerprint = %(fingerprint)s AND gateway <> %(we)s AND until >= now() - %(age)s
"""
_TELL = f"SELECT {UNSYNCED}, count(pg_notify('clawgate_news', payload)) FROM unnest(%(all)s::text[]) payload"
_SWEEP = """
WITH swept AS (
    DELETE FROM leases WHERE name IN
    (SELECT name FROM leases WHERE expires < now() - interval '1 minute' FOR UPDATE SKIP LOCKED)
)
DELETE FROM echoes WHERE (session, fingerprint) IN
(SELECT session, fingerprint FROM echoes WHERE until < now() - interval '15 minutes' FOR UPDATE SKIP LOCKED)
"""

_LONGEST_MESSAGE = 7900
"""PostgreSQL takes a payload of less than 8000 bytes."""
_SWEEP_S = 30


class PostgresPeers:
    def __init__(self, database: Database, leases: Leases, lines: Lines) -> None:
        self.lease, self.busy, self.since = leases.lease, leases.busy, lines.since
        self._database = database
        self._we = uuid4()
        self._serial = count()

    @asynccontextmanager
    async def swept(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._keep_sweeping())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def leave(self, echo: Echo, fingerprint: str, seconds: float) -> None:
        life = timedelta(seconds=seconds)
        with suppress(GatewayError):
            await self._database.run(
                _LEAVE, fingerprint=fingerprint, we=self._we, life=life, **echo._asdict()
            )

    async def echo(self, owner: str, key: str, fingerprint: str, age: float) -> Echo | None:
        rows = await self._database.run(
            _ECHO, lane=digest(owner, key), fingerprint=fingerprint, we=self._we, age=timedelta(seconds=age)
        )
        return Echo(*rows[0]) if rows else None

    async def tell(self, messages: Sequence[bytes]) -> None:
        """Each is numbered, because PostgreSQL folds equal ones into one."""
        short = (message for message in messages if len(message) <= _LONGEST_MESSAGE)
        await self._database.run(_TELL, all=[f"{self._we} {next(self._serial)} {m.decode()}" for m in short])

    def heard_by(self, listener: Callable[[bytes], None]) -> AbstractContextManager[None]:
        def hear(payload: str) -> None:
            if not payload.startswith(str(self._we)):
                listener(payload.split(" ", 2)[-1].encode())

        return self._database.heard_by("clawgate_news", hear)

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(GatewayError):
                await self._database.run(_SWEEP)
            await asyncio.sleep(_SWEEP_S)
