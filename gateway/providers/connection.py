"""A provider type, as plugins write it: it says how to reach something that speaks one of the dialects."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

import httpx


@dataclass(frozen=True, kw_only=True)
class Connection:
    """A `transport` carries every request in place of the gateway's own, to sign it or answer it."""

    base_url: str
    dialect: Literal["chat", "messages", "responses"] = "chat"
    api_key: str | None = field(default=None, repr=False)
    transport: httpx.AsyncBaseTransport | None = None


ProviderFactory = Callable[[Mapping[str, Any]], AbstractAsyncContextManager[Connection]]
"""Is given `providers.<name>.options`."""
