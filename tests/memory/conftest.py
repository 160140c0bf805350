from functools import partial

import pytest

from tests.memory.desk import open_desk


@pytest.fixture
def opened(tmp_path):
    """Opens memory over a real store, each time on the same folders."""
    return partial(open_desk, tmp_path)


@pytest.fixture
async def desk(opened):
    async with opened() as each:
        yield each


@pytest.fixture
def notebook(desk):
    return desk.memory.of("default")
