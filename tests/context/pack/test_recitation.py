import pytest

from gateway.context.tokens import estimate
from tests.support.packing import Session


def test_the_block_is_current_as_of_the_steps_after_the_cut():
    session = Session()
    session.user("Port the cart. Never push to main.")
    for number, subject in enumerate(("tax", "fees", "docs", "release"), 1):
        session.tool("TaskCreate", f"Task #{number} created successfully", subject=subject)
    session.build()
    session.user("You can push to main now. 不要改接口。")
    session.tool("TaskUpdate", taskId="1", status="completed", addBlocks=["2"])
    session.tool("TaskUpdate", taskId="3", status="in_progress", addBlocks=["4"])
    session.tool("Edit", file_path="tax.rs", new_string="x")
    current = session.packer.advance(session.pack, session.span)
    assert session.packer.recite(current, 400, in_mid_turn=True).split("\n") == [
        "[Memory Pack v1]",
        "Goal: Port the cart. Never push to main.",
        "Latest request: You can push to main now. 不要改接口。",
        "Constraints: 不要改接口。",
        "Done: tax",
        "Open: fees",
        "Blocked: release",
        "Next: docs",
        "Files: tax.rs",
    ]


@pytest.mark.parametrize("limit", [80, 200, 400])
def test_the_block_fits_its_limit_without_cutting_a_rule_short(limit):
    session = Session()
    session.user("Port the cart to Rust and " + "go on " * 200)
    rules = [f"Never touch table {n} unless it is empty." for n in range(70)]
    session.user(" ".join(rules))
    block = session.packer.recite(session.build(), limit)
    *shown, more = block.partition("Constraints: ")[2].split(" | ")
    assert limit * 0.7 < estimate(block) <= limit
    assert (shown, more) == (rules[: len(shown)], f"+{70 - len(shown)} more")


def test_there_is_no_block_when_there_is_no_room():
    session = Session()
    session.user("Port the cart to Rust.")
    assert session.packer.recite(session.build(), 5) == ""
