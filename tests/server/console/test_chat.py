import asyncio

import pytest
from playwright.async_api import expect

from tests.support.provider import Answer, Failure
from tests.support.talk import echo, texts

pytestmark = pytest.mark.browser


async def send(page, text):
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def test_a_reply_streams_in_and_the_gateway_holds_the_conversation(gw, provider, page, visit):
    rest = asyncio.Event()
    provider.script = lambda received: Answer("First half. Second half.", piece=11, pause=rest)
    await visit("chat")
    said = page.locator(".message .text")

    await send(page, "Hello.")
    await expect(said).to_have_text(["Hello.", "First half."])
    rest.set()
    await expect(page.get_by_role("meter")).to_be_visible()
    await expect(said).to_have_text(["Hello.", "First half. Second half."])

    provider.script = echo
    await send(page, "Again.")
    whole = ["Hello.", "First half. Second half.", "Again.", "echo: Again."]
    await expect(said).to_have_text(whole)
    assert texts(provider.turns[-1]) == whole[:3]
    assert "x-gateway-token" not in provider.turns[-1].headers
    await page.reload()
    await expect(said).to_have_text(whole)


async def test_any_session_can_be_joined_and_takes_commands(gw, provider, page, visit):
    provider.script = echo
    key = "项目 100%/a?b"
    await visit("chat")
    await page.get_by_label("Session").fill(key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Message")).to_be_focused()

    await gw.say("From elsewhere.", sessionKey=key)
    await expect(page.get_by_text("echo: From elsewhere.")).to_be_visible()
    await send(page, "/status")
    await expect(page.get_by_text(f"Session: {key}")).to_be_visible()
    await send(page, "/new")
    await expect(page.locator(".message .text")).to_contain_text(["/new", "Started a new conversation"])
    await expect(page.get_by_text("From elsewhere.")).to_have_count(0)


@pytest.mark.parametrize(
    "result",
    [
        Failure(401, "The key has expired."),
        Answer("A long start " * 9, error=Failure(500, "The key has expired.")),
    ],
    ids=["before the stream", "inside it"],
)
async def test_a_failed_turn_says_why_and_gives_the_text_back(provider, page, visit, result):
    provider.script = lambda received: result
    await visit("chat")
    await send(page, "Two\nlines.")
    await expect(page.get_by_role("alert")).to_contain_text("The key has expired.")
    await expect(page.get_by_label("Message")).to_have_value("Two\nlines.")

    provider.script = echo
    await page.keyboard.press("Enter")
    await expect(page.locator(".message .text")).to_have_text(["Two lines.", "echo: Two lines."])
    await page.reload()
    await expect(page.locator(".message .text")).to_have_text(["Two lines.", "echo: Two lines."])


async def test_a_reply_can_be_stopped(provider, page, visit):
    provider.script = lambda received: Answer("It begins. It never ends.", piece=10, pause=asyncio.Event())
    await visit("chat")
    await send(page, "Hello.")
    await expect(page.get_by_text("It begins.")).to_be_visible()

    await page.get_by_role("button", name="Stop").click()

    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await expect(page.get_by_role("alert")).to_have_count(0)
