"""Opens the back ends that come with the gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.memory.backend import Backend
from gateway.memory.sqlite import TextIndex, index_folder
from gateway.settings import Settings


@asynccontextmanager
async def open_sqlite(settings: Settings) -> AsyncIterator[Backend]:
    yield TextIndex(index_folder(settings))
