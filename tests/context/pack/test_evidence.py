import hashlib

import msgspec
import pytest

from gateway.context.pack import Pack
from tests.support.packing import Session

PLAN = "Here is my plan:\n1. Split the cart\n2. Add tests\nShall I start?"


def test_the_goal_is_the_first_real_request_and_each_change_to_it():
    session = Session()
    for words in ("hi there!", "/model", "Port the cart to Rust.", "Looks slow.", "目标改为先迁移支付模块。"):
        session.user(words)
        session.build()
    assert [goal.text for goal in session.pack.task_goal] == [
        "Port the cart to Rust.",
        "目标改为先迁移支付模块。",
    ]


def test_user_words_are_verbatim_in_order_and_only_the_users():
    session = Session()
    session.user("<system-reminder>\nNever mention this.\n</system-reminder>\nFix it:\n\n  a  <b> & \u2028c")
    session.tool(
        "AskUserQuestion",
        'User has answered your questions: "Where?"="Locally"',
        questions=[{"question": "Where?"}],
    )
    session.user("谢谢")
    said = [(words.about, words.text) for words in session.build().user_words]
    assert said == [("", "Fix it:\n\n  a  <b> & \u2028c"), ("Where?", "Locally"), ("", "谢谢")]
    assert all(text in session.text for _, text in said)
    assert session.rules == []


def test_the_rendered_pack_says_nothing_twice():
    session = Session()
    for _ in range(3):
        session.user("Port the cart. Never push to main.")
        session.tool("Edit", file_path="cart.rs", new_string="x")
        session.todos(benchmark="pending")
        session.build()
    assert [session.text.count(it) for it in ("Port the cart", "Never push", "cart.rs", "benchmark")] == [
        1
    ] * 4


def test_a_changed_file_stays_changed_when_it_is_read_again():
    session = Session()
    entry = session.tool("Write", file_path="a.py", content="print(1)\n")
    session.tool("Read", file_path="a.py")
    session.tool("Edit", "no match", failed=True, file_path="b.py", new_string="x")
    (file,) = session.build().artifact_refs
    assert (file.path, file.reason, file.entry) == ("a.py", "written", entry)
    assert hashlib.sha256(b"print(1)\n").hexdigest().startswith(file.checksum)


def test_a_failure_stays_until_the_same_attempt_succeeds():
    session = Session()
    session.tool(
        "Bash",
        "Exit code 1\n" + "".join(f"ok {n}\n" for n in range(99)) + "E KeyError: 'sku'\nend",
        command="pytest",
    )
    session.tool("Bash", command="ls")
    session.build()
    assert "KeyError: 'sku'" in session.text
    session.tool("Bash", "9 passed", command="pytest")
    assert session.build().failed_attempts == ()


def test_a_new_todo_list_supersedes_the_open_items_of_the_old():
    session = Session()
    session.todos(design="completed", build="in_progress", dropped="pending")
    session.build()
    session.todos(build="completed", ship="pending")
    states = {todo.content: todo.status for todo in session.build().todo_state}
    assert states == {"design": "completed", "build": "completed", "ship": "pending"}


def test_a_task_is_updated_across_a_cut():
    session = Session()
    session.tool("TaskCreate", "Task #1 created successfully: Ship", subject="Ship")
    session.build()
    session.tool("TaskUpdate", taskId="1", status="in_progress", addBlockedBy=["2"])
    (todo,) = session.build().todo_state
    assert (todo.content, todo.status, todo.blocked_by) == ("Ship", "in_progress", ("#2",))


@pytest.mark.parametrize(
    ("answer", "kept"), [("ok, go ahead", True), ("就按这个来", True), ("ok, what else?", False)]
)
def test_a_plan_is_kept_if_the_user_approves_it_even_after_a_cut(answer, kept):
    session = Session()
    session.user("The cart is a mess.")
    session.assistant(PLAN)
    session.build()
    session.user(answer)
    assert [agreement.basis for agreement in session.build().agreements] == ["approved"] * kept


def test_rules_written_on_request_are_labelled_as_the_assistants():
    session = Session()
    session.user("请追加一条约束 C7")
    session.assistant("当前目标是迁移。\n\n**C7：**\n日志不含手机号。\n\n还有别的吗？")
    session.build()
    assert "(at the user's request, entry 00000002) **C7：** 日志不含手机号。\n" in session.text


def test_secrets_reach_neither_pack_nor_summariser():
    secrets = [
        "sk-ant-api03-Zq7Lm2Xc9Vb4Nk8Rt5Yw1Hd6",
        "billing@example.com",
        "13800138000",
        "plain-gateway-token",
    ]
    leak = " ".join(secrets)
    session = Session(secrets=secrets[-1:])
    entry = session.user(f"Never share {leak}. Write a plan.")
    session.tool("Bash", f"Exit code 1\n{leak}", command=f"login {leak}")
    session.tool("Write", file_path=f"notes {leak}", content=f"x\n{leak}")
    session.tool("other", nested={"list": [f"x\n{leak}"]})
    session.tool("ExitPlanMode", "User has approved your plan.", plan=leak)
    session.todos(**{leak: "pending"})
    session.assistant(leak)
    current = session.packer.advance(Pack(), session.span)
    seen = [*session.packer.strip(session.span, 9000), session.packer.recite(current, 400, in_mid_turn=True)]
    seen.append(msgspec.json.encode(session.build()).decode())
    assert [secret for secret in secrets if secret in "".join(seen)] == []
    assert f"[key removed, entry {entry}]" in session.text


def test_a_stored_pack_reads_back_and_names_its_entries():
    session = Session()
    session.user("Never push. Half a character: \ud83d")
    session.tool("Write", file_path="\ud83d", content="\ud83d")
    session.assistant("Done.")
    session.build()
    pack = session.build()
    assert msgspec.json.decode(msgspec.json.encode(pack), type=Pack) == pack
    assert (pack.memory_pack_version, pack.entries) == (2, {"00000001", "00000003", "00000004"})


def test_a_pack_in_the_first_stored_format_still_loads():
    stored = """{"memory_policy_version": "1.0", "memory_pack_version": 3,
      "task_goal": [{"entry": "a", "text": "Ship it.", "timestamp": "2026-03-01T00:00:00.000Z"}],
      "hard_constraints": [{"entry": "a", "text": "No Java.", "timestamp": "", "number": 1}],
      "agreements": [{"entry": "b", "text": "Two steps", "basis": "approved"}],
      "decisions": [{"entry": "b", "id": "d", "decision": "SQLite", "reason": "small", "date": "2026-03-01"}],
      "todo_state": [{"entry": "c", "id": "t", "status": "pending", "content": "Tag", "source": "list"}],
      "artifact_refs": [{"entry": "c", "path": "a.py", "reason": "edited", "line": 3}],
      "interface_contracts": [{"entry": "b", "name": "GET", "request": "", "response": "200", "errors": ""}],
      "failed_attempts": [{"entry": "c", "id": "f", "command": "make", "result": "boom"}],
      "summaries": [{"entry": "a", "last": "c", "timestamp": "", "kind": "test_logs", "text": "Green"}],
      "user_words": [{"entry": "d", "text": "Hurry"}],
      "left_out": [{"field": "decisions", "count": 2, "first": "x", "last": "y"}]}"""
    text = Session().packer.render(msgspec.json.decode(stored, type=Pack))
    for shown in (
        "Ship it.",
        "#1 No Java.",
        "Two steps",
        "SQLite",
        "Tag",
        "a.py:3",
        "200",
        "boom",
        "Green",
        "Hurry",
    ):
        assert shown in text


def test_a_new_sessions_task_does_not_overwrite_an_inherited_one():
    session = Session()
    session.tool("TaskCreate", "Task #1 created", subject="Migrate")
    session.tool("TaskCreate", "Task #2 created", subject="Ship", addBlockedBy=["1"])
    session.build()
    session.tool("TaskCreate", "Task #1 created", subject="Read")
    session.tool("TaskUpdate", taskId="1", status="completed")
    todos = {todo.content: todo for todo in session.build().todo_state}
    assert [name for name, todo in todos.items() if todo.essential] == ["Migrate", "Ship"]
    assert todos["Ship"].blocked_by == (todos["Migrate"].id,)
    session.tool("TaskCreate", "Task #3 created", subject="Migrate")
    assert [todo.id for todo in session.build().todo_state if todo.content == "Migrate"] == ["#3"]
