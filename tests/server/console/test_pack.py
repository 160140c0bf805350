import pytest
from playwright.async_api import expect

from tests.support.admin import Api, compacted

pytestmark = pytest.mark.browser


async def test_a_pinned_constraint_reaches_the_model_until_it_is_retired(gw, provider, page, visit):
    await gw.say("Hello.", key="k")
    await visit("pack", await Api(gw).session("k"))
    await expect(page.get_by_text("No pack yet")).to_be_visible()

    await page.get_by_label("Constraint").fill("Answer in French.")
    await page.keyboard.press("Enter")
    await expect(page.locator(".items")).to_contain_text("Answer in French.")
    await gw.say("Go on.", key="k")
    assert "Answer in French." in provider.turns[-1].text

    await page.get_by_label("Constraint").fill("Answer in French.")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That is constraint #1 already.")).to_be_visible()
    await expect(page.get_by_label("Constraint")).to_have_value("Answer in French.")

    await page.get_by_role("button", name="Retire #1").click()
    await page.get_by_role("dialog").get_by_role("button", name="Retire").click()
    await expect(page.locator(".items s")).to_have_text("Answer in French.")


async def test_versions_are_compared_read_as_sent_and_traced_to_their_source(gw, page, visit):
    session = await compacted(gw, "Never use tabs.", "Never skip the tests.")
    await visit("pack", session)
    await expect(page.get_by_label("Checks").locator("li:not(.failed)")).to_have_count(4)

    await page.get_by_role("link", name="Changes").click()
    added = page.locator(".fields section", has_text="Constraints").locator("ins")
    await expect(added).to_have_text(["#2 Never skip the tests."])
    await page.get_by_label("Compared with").select_option("0")
    await expect(added).to_have_text(["#1 Never use tabs.", "#2 Never skip the tests."])

    await page.get_by_role("link", name="As sent").click()
    await expect(page.locator("pre.card")).to_have_text((await session.get("/packs/2"))["text"])

    await page.get_by_role("link", name="Contents").click()
    await page.locator("li", has_text="#2").get_by_role("link", name="Source").click()
    await expect(page.locator(".sought")).to_contain_text("Never skip the tests.")


async def test_a_rollback_shows_what_it_would_change_first(gw, page, visit):
    session = await compacted(gw, "Never use tabs.")
    await session.post("/constraints", {"text": "A bad rule."})
    await visit("pack", session)
    await page.get_by_label("Versions").get_by_role("link", name="v1").click()

    await page.get_by_role("button", name="Roll back to this").click()
    await expect(page.get_by_role("dialog").locator("del")).to_have_text("#2 A bad rule.")
    assert gw.entries("rollback") == []
    await page.get_by_role("dialog").get_by_role("button", name="Roll back").click()

    await expect(page.get_by_label("Versions").locator("[aria-current]")).to_contain_text("Restored v1")
    await expect(page.locator(".fields")).not_to_contain_text("A bad rule.")


async def test_the_model_can_be_asked_to_restate_the_goal(gw, provider, page, visit):
    await visit("pack", await compacted(gw, "Port the parser."))
    provider.script = lambda received: "To port the parser."
    await page.get_by_role("button", name="Restate the goal").click()
    await expect(page.get_by_role("dialog")).to_contain_text("To port the parser.")
