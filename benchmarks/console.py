"""How long the console takes to open a long session: `python -m benchmarks.console`."""

import argparse
import asyncio
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.async_api import Browser

from tests.support.admin import Api
from tests.support.browser import chromium, sign_in, watched_page
from tests.support.gateway import Gateway, running_gateway
from tests.support.provider import ScriptedProvider
from tests.support.talk import filler

_KEY = "long"
_MESSAGE_TOKENS = 200
_OPEN = """async (place) => {
    const frame = () => new Promise(requestAnimationFrame);
    const began = performance.now();
    location.hash = place;
    while (!document.querySelector(".message") || document.querySelector(".loading")) await frame();
    await frame();
    return performance.now() - began;
}"""


async def _talk(gw: Gateway, provider: ScriptedProvider, entries: int) -> str:
    """Gives the session's id."""
    for turn in range(entries // 2):
        await gw.say(filler(_MESSAGE_TOKENS, turn), key=_KEY)
        provider.requests.clear()
    session = await Api(gw).session(_KEY)
    figures, page = await session.get(), await session.get("/entries", limit=1)
    print(f"{page['total']:,} entries, {figures['turns']:,} turns, {figures['compactions']} compactions")
    return str(figures["id"])


async def _open(browser: Browser, gw: Gateway, place: str) -> tuple[float, float]:
    """Milliseconds from the click until every part is drawn, and of the gateway's CPU."""
    async with watched_page(browser) as page:
        await sign_in(page, gw.url, gw.key, "sessions")
        began = time.process_time()
        return await page.evaluate(_OPEN, f"#/sessions/{place}"), (time.process_time() - began) * 1000


async def measure(folder: Path, entries: int, runs: int) -> None:
    async with ScriptedProvider(lambda received: filler(_MESSAGE_TOKENS)) as provider:
        async with running_gateway(folder, provider) as gw:
            session = await _talk(gw, provider, entries)
        async with chromium() as browser:
            for tab in ("view", "transcript"):
                first, again = [], []
                for _ in range(runs):
                    async with running_gateway(folder, provider) as gw:
                        first.append(await _open(browser, gw, f"{session}/{tab}"))
                        again.append(await _open(browser, gw, f"{session}/{tab}"))
                for when, times in (("after a restart", first), ("again", again)):
                    waited, cpu = map(statistics.median, zip(*times, strict=True))
                    print(f"{tab}, {when}: {waited:,.0f} ms, with {cpu:,.0f} ms of the gateway's CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), options.entries, options.runs))


if __name__ == "__main__":
    main()
