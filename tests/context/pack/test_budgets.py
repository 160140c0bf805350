import json
import random
import re
from pathlib import Path

import pytest

from gateway.context.pack import Answer, Budget, check
from gateway.context.tokens import estimate
from gateway.conversation.errors import Fault, GatewayError
from gateway.settings.policy import Policy
from tests.support.packing import TIGHT, Session, long_winded, prose

PLANTED = [
    "Never force-push.",
    "Dates go day first in this shop.",
    "不要改动 vendor 目录。",
    "金额按分来算。",
]


def inventive(ask):
    """Invents rules and decisions, takes all that the user says for a rule, and retires the real ones."""
    said = re.findall(r"<user \w+>(.*?)</user>", ask.user)
    retired = [{"constraint": rule, "quote": said[-1]} for rule in PLANTED]
    return long_winded(ask) | {
        "constraints": ["Never use Rust.", *said],
        "goal_changes": said,
        "retired": retired,
    }


@pytest.mark.parametrize(
    "answer",
    [GatewayError(Fault.TIMEOUT, "slow"), "", Answer("{", complete=False), inventive],
    ids=["down", "empty", "cut off", "inventive"],
)
async def test_early_rules_files_and_todos_outlast_twenty_compactions_of_a_talkative_user(answer):
    session = Session(TIGHT)
    session.user("Port the shop to Rust.")
    for rule in PLANTED:
        session.user(rule)
    session.todos(checkout="pending")
    for cut in range(20):
        for turn in range(8):
            session.user(f"Look at case {cut}-{turn}: {prose(24, turn)}")
        session.tool("Edit", file_path=f"src/part{cut}.rs", new_string="x")
        await session.compact(answer)
        assert estimate(session.text) <= TIGHT.limit
    kept = [*PLANTED, "Port the shop to Rust.", "[pending] checkout", "case 19-7"]
    assert [it for it in kept + [f"src/part{cut}.rs" for cut in range(20)] if it not in session.text] == []
    assert "of user_words" in session.text
    assert "Never use Rust" not in session.text
    assert not any(rule.retired_by for rule in session.pack.hard_constraints)


@pytest.mark.parametrize("answer", ["", long_winded], ids=["silent", "long-winded"])
async def test_forty_chinese_turns_all_stay_in_a_small_window(answer):
    session = Session(Budget(words=900, limit=1700))
    turns = [f"第 {n} 轮：请复述当前任务目标，并追加一条约束 C{n}" for n in range(1, 41)]
    for n, turn in enumerate(turns, 1):
        session.user(turn)
        session.assistant(
            "当前任务目标是把订单服务迁移到新的集群。" * 12 + f"\n约束 C{n}：每一步都要留下记录。"
        )
        if n % 8 == 0:
            await session.compact(answer)
            assert estimate(session.text) <= 1700
    assert [len(re.findall(rf"{turn}(?!\d)", session.text)) for turn in turns] == [1] * 40


@pytest.mark.parametrize("total", [3000, 4500])
async def test_a_long_winded_summariser_stays_within_the_budget_and_summaries_keep_a_place(total):
    session = Session(policy={"budget": {"total_memory_tokens": total}})
    for cut in range(3):
        session.user("Go on with part " + "I" * (cut + 1))
        pack = await session.compact(long_winded)
        assert 0.85 * total < session.notes_tokens <= total
    assert len(pack.decisions) == 30
    assert pack.summaries[-1].last == session.entries[-1]


def test_pastes_shrink_before_any_message_leaves():
    session = Session(Budget(words=1000, limit=9000))
    entry = session.user(f"Why does this crash?\n{prose(4000)}\nIt began on Monday.")
    session.user(prose(200))
    paste, other = session.build().user_words
    assert paste.text.startswith("Why does this crash?")
    assert paste.text.endswith("It began on Monday.")
    assert other.text == prose(200)
    assert session.packer.field_tokens(session.pack)["user_words"] < 1050
    assert f"shortened entry={entry}" in session.text


def test_a_preference_in_mid_conversation_outlasts_the_talk_around_it():
    session = Session(Budget(words=600, limit=1200))
    for n in range(120):
        session.user("Our invoices use ISO weeks." if n == 50 else f"Case {n} looks off: {prose(6, n)}")
        if n % 20 == 19:
            session.build()
    assert "Our invoices use ISO weeks." in session.text
    assert "Case 49 " not in session.text


def test_read_files_and_done_todos_leave_before_changed_files_and_open_todos():
    session = Session(policy={"budget": {"total_memory_tokens": 400}})
    session.tool("Edit", file_path="changed.py", new_string="x")
    session.todos(open="pending", **{f"finished step {n}": "completed" for n in range(60)})
    for n in range(60):
        session.tool("Read", file_path=f"src/read_{n}.py")
    session.build()
    assert session.notes_tokens <= 400
    assert all(it in session.text for it in ("changed.py", "[pending] open", "read_59.py", "step 59"))
    assert not any(it in session.text for it in ("read_0.py", "step 0", "Left out"))


def many_files(session):
    session.user("Never push to main.")
    for n in range(100):
        session.tool("Write", file_path=f"src/module_{n}.py", content="x")
    return session.build()


def test_must_keep_outgrows_the_budget_with_a_warning(caplog):
    assert len(many_files(Session(policy={"budget": {"total_memory_tokens": 300}})).artifact_refs) == 100
    assert "total_memory_tokens" in caplog.text


def test_a_field_outside_must_keep_gives_way_to_the_budget():
    session = Session(policy={"budget": {"total_memory_tokens": 300}, "must_keep": ["hard_constraints"]})
    assert 0 < len(many_files(session).artifact_refs) < 100
    assert session.notes_tokens <= 300


def test_the_window_forces_the_oldest_out_behind_a_pointer_and_rules_last():
    session = Session(Budget(words=100, limit=300))
    pack = many_files(session)
    (gap,) = pack.left_out
    assert estimate(session.text) <= 300
    assert (gap.count, gap.first) == (100 - len(pack.artifact_refs), "00000003")
    assert all(it in session.text for it in ("Never push to main.", "module_99.py", "00000003"))


async def test_a_fields_budget_decides_its_share():
    async def tokens(**budgets):
        session = Session(policy={"budget": {"total_memory_tokens": 2000, **budgets}})
        session.user("Port the shop.")
        return session.packer.field_tokens(await session.compact(long_winded))

    assert (await tokens(decisions=900))["decisions"] > 1.5 * (await tokens(summaries=900))["decisions"]


async def test_the_policy_names_its_version_what_is_summarised_and_what_is_dropped():
    session = Session(policy={"memory_policy_version": "2", "summarize": ["test_logs"], "drop": []})
    session.user("Write to billing@example.com.")
    session.assistant("Sent.")
    pack = await session.compact(long_winded)
    assert (pack.memory_policy_version, [summary.kind for summary in pack.summaries]) == ("2", ["test_logs"])
    assert "billing@example.com" in session.text


def test_the_shipped_policy_is_the_default():
    shipped = Path(__file__).parents[3] / "config" / "memory-policy.json"
    assert Policy.model_validate(json.loads(shipped.read_text())) == Policy()


@pytest.mark.parametrize("seed", range(6))
def test_any_history_fits_its_limit_and_passes_the_checks(seed):
    chance = random.Random(seed)
    session = Session(Budget(words=chance.choice([100, 900]), limit=chance.choice([350, 800, 2000])))
    steps = [
        lambda n: session.user(f"Never touch table {n}. {prose(n % 7 * 90, n)}"),
        lambda n: session.user(f"New task: 迁移第 {n} 个模块，先写个计划"),
        lambda n: session.user(f"You can touch table {n} now."),
        lambda n: session.assistant(prose(n * 9, n)),
        lambda n: session.tool("Write", file_path=f"src/{n}.py", content="x"),
        lambda n: session.tool("Bash", prose(n, n), failed=n % 3 > 0, command=f"make {n % 9}"),
        lambda n: session.todos(
            **{f"step {n + k}": chance.choice(["pending", "completed"]) for k in range(4)}
        ),
    ]
    for _ in range(6):
        for step in chance.choices(steps, k=20):
            step(chance.randrange(40))
        previous, pack = session.pack, session.build()
        assert estimate(session.text) <= session.budget.limit
        assert not any(result.problems for result in check(previous, pack, session.policy, session.entries))
