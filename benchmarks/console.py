"""How long the console takes to open a long session: `python -m benchmarks.console`."""

import argparse
import asyncio
import json
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from playwright.async_api import Browser

from tests.support.admin import Api
from tests.support.browser import chromium, sign_in, watched_page
from tests.support.gateway import Gateway, running_gateway
from tests.support.provider import ScriptedProvider
from tests.support.talk import Agent, filler, user

_KEY = "long"
_RESULT_TOKENS = 400
_STEPS_A_REQUEST = 100
_SETTINGS = {"memory": {"enabled": False}}
_OPEN = """async (place) => {
    const frame = () => new Promise(requestAnimationFrame);
    const began = performance.now();
    location.hash = place;
    while (!document.querySelector(".message") || document.querySelector(".loading")) await frame();
    await frame();
    return (performance.now() - began) / 1000;
}"""


def _step(number: int) -> list[dict[str, Any]]:
    function = {"name": "read", "arguments": json.dumps({"path": f"src/file_{number}.py"})}
    return [
        {"role": "assistant", "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": filler(_RESULT_TOKENS, number)},
    ]


async def _work(gw: Gateway, entries: int) -> None:
    """Each request brings many steps, which is far quicker than a request for each."""
    agent = Agent("Read every file.", headers={"x-session-key": _KEY})
    for first in range(0, entries // 2, _STEPS_A_REQUEST):
        agent.history += [each for number in range(first, first + _STEPS_A_REQUEST) for each in _step(number)]
        await agent.step(gw)
        agent.history.append(user("Go on."))


def _count_steps_as_turns(folder: Path) -> None:
    """Gives each step the figures of the next real turn, so that the chart has its full length."""
    [path] = folder.glob("*.jsonl")
    lines, turn = [json.loads(line) for line in path.read_bytes().splitlines()], None
    for line in reversed(lines):
        if line.get("role") == "assistant":
            turn = line.setdefault("turn", turn)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    for index in folder.glob(".index*"):
        index.unlink()


async def _long_session(folder: Path, provider: ScriptedProvider, entries: int) -> str:
    """Gives its id."""
    async with running_gateway(folder, provider, **_SETTINGS) as gw:
        await _work(gw, entries)
    await asyncio.to_thread(_count_steps_as_turns, gw.folder)
    async with running_gateway(folder, provider, **_SETTINGS) as gw:
        session = await Api(gw).session(_KEY)
        figures, page = await session.get(), await session.get("/entries", limit=1)
    print(f"{page['total']:,} entries, {figures['turns']:,} turns, {figures['compactions']} compactions")
    return str(figures["id"])


async def _open(browser: Browser, gw: Gateway, place: str) -> tuple[float, float, float]:
    """Seconds from the click until every part is drawn, of the gateway's CPU, and of the page's."""
    async with watched_page(browser) as page:
        await sign_in(page, gw.url, gw.key, "sessions")
        devtools = await page.context.new_cdp_session(page)
        await devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        began = time.process_time()
        waited = await page.evaluate(_OPEN, f"#/sessions/{place}")
        gateway = time.process_time() - began
        metrics = (await devtools.send("Performance.getMetrics"))["metrics"]
        return waited, gateway, next(each["value"] for each in metrics if each["name"] == "TaskDuration")


async def measure(folder: Path, entries: int, runs: int) -> None:
    async with ScriptedProvider() as provider, chromium() as browser:
        session = await _long_session(folder, provider, entries)
        for tab in ("view", "transcript"):
            first, again = [], []
            for _ in range(runs):
                async with running_gateway(folder, provider, **_SETTINGS) as gw:
                    first.append(await _open(browser, gw, f"{session}/{tab}"))
                    again.append(await _open(browser, gw, f"{session}/{tab}"))
            for when, times in (("after a restart", first), ("again", again)):
                waited, gateway, page = map(statistics.median, zip(*times, strict=True))
                print(f"{tab}, {when}: {waited:.2f} s. CPU: gateway {gateway:.2f} s, page {page:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), options.entries, options.runs))


if __name__ == "__main__":
    main()
