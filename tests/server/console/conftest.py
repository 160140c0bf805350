import pytest

from tests.support.browser import chromium, sign_in, watched_page


@pytest.fixture
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def page(browser):
    async with watched_page(browser) as opened:
        yield opened


@pytest.fixture
def visit(gw, page):
    """Signs in at a place. With an `Api` of a session, the place is one of its tabs."""

    async def open_place(place, session=None):
        prefix = session.base.removeprefix("/api/") + "/" if session else ""
        await sign_in(page, gw.url, gw.key, prefix + place)

    return open_place
