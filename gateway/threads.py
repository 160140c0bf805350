"""Keeps heavy work off the event loop without paying for a thread on every small turn."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_LIGHT_BYTES = 8192
_SLICE = 500


async def offload(size: int, work: Callable[[], T]) -> T:
    """Do `work` on `size` bytes: at once if that takes less than a thread switch, else in a thread."""
    return work() if size <= _LIGHT_BYTES else await asyncio.to_thread(work)


async def in_slices(values: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """For work that must stay on the event loop: others get their turn between two slices."""
    for start in range(0, len(values), _SLICE):
        if start:
            await asyncio.sleep(0)
        yield values[start : start + _SLICE]


async def uninterrupted(work: Awaitable[T]) -> T:
    """A write in another thread cannot be called back, so cancellation waits until it has been taken in."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
