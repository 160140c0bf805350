"""The console in headless Chromium, which is kept off the network."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_WAIT_MS = 20_000


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "These tests need Chromium on PATH. On Debian: apt-get install chromium"
    expect.set_options(timeout=_WAIT_MS)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=program, args=_FLAGS)


@asynccontextmanager
async def watched_page(browser, **options):
    """A page in a profile of its own. It may neither throw nor break its security policy."""
    troubles = []

    def read(message):
        # Chromium logs each refusal of the gateway's, and tests provoke those.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            troubles.append(message.text)

    async with await browser.new_context(**options) as context:
        context.set_default_timeout(_WAIT_MS)
        page = await context.new_page()
        page.on("console", read)
        page.on("pageerror", lambda error: troubles.append(error.stack))
        yield page
    assert troubles == []


async def sign_in(page, url, token, place=""):
    await page.goto(f"{url}/#/{place}" if place else url)
    await page.get_by_label("Token", exact=True).fill(token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Live", exact=True)).to_be_visible()
