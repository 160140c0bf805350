"""Keeps heavy work off the event loop without paying for a thread on every small turn."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LIGHT_BYTES = 8192


async def offload(size: int, work: Callable[[], T]) -> T:
    """Do `work` on `size` bytes: at once if that takes less than a thread switch, else in a thread."""
    return work() if size <= _LIGHT_BYTES else await asyncio.to_thread(work)
