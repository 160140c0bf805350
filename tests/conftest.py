import logging
from functools import partial

import pytest

from tests.support.gateway import running_gateway
from tests.support.provider import ScriptedProvider


@pytest.fixture
async def provider():
    async with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture
def start(tmp_path, provider, caplog):
    """Starts a gateway in front of `provider`, each time on the same folder. None may log a traceback."""
    yield partial(running_gateway, tmp_path, provider)
    records = caplog.get_records("call")
    assert [r.getMessage() for r in records if r.exc_info or r.levelno >= logging.ERROR] == []


@pytest.fixture
async def gw(start):
    async with start() as gateway:
        yield gateway
