import pytest

from tests.support.slack import Slack
from tests.support.telegram import Telegram


@pytest.fixture
async def telegram():
    async with Telegram() as stand_in:
        yield stand_in
    assert stand_in.refusals == []


@pytest.fixture
async def slack():
    async with Slack() as stand_in:
        yield stand_in
    assert stand_in.refusals == []


@pytest.fixture(params=["telegram", "slack"])
def platform(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def serve(start, provider):
    """Starts a gateway with one channel, `chat`. The model repeats what it was last told."""
    provider.script = lambda received: f"re: {received.last_user_text}"

    def serving(platform, *, gateway=None, **changes):
        return start(channels={"chat": platform.settings(**changes)}, gateway=gateway or {})

    return serving
