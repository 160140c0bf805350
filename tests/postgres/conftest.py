from contextlib import asynccontextmanager
from itertools import count

import pytest

from tests.support.gateway import running_gateway


@pytest.fixture
def storage(database):
    return {"url": database}


@pytest.fixture
def pair(start, tmp_path, provider, storage):
    """Starts two gateways, which share the database and the notes. The model numbers its answers."""
    numbers = count(1)
    provider.script = lambda received: "Notes." if received.purpose else f"answer {next(numbers)}"

    @asynccontextmanager
    async def both(**settings):
        elsewhere = {"storage": storage, "transcript": {"dir": str(tmp_path / "other")}}
        async with (
            start(**settings) as first,
            running_gateway(tmp_path, provider, **elsewhere | settings) as second,
        ):
            yield first, second

    return both
