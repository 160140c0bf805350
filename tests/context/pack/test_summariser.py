import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.context.pack import Answer
from gateway.context.tokens import estimate
from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.messages import Message, Text, ToolCall, ToolResult
from tests.support.packing import Model, Session, prose

DOWN = GatewayError(Fault.UNAVAILABLE, "down")
GOOD = {"summaries": {"conversation_history": "The cart was split."}}


@pytest.fixture
def session():
    session = Session()
    session.user("Port the cart to Rust.")
    session.assistant("Starting.")
    return session


def work(session, steps):
    for n in range(steps):
        session.assistant(f"Step {n} begins.")
        session.tool("Read", "\n".join(prose(8, line) for line in range(60)), file_path=f"src/{n}.py")
        log = [prose(8, line) for line in range(60)]
        log.insert(30, f"FAILED test_{n}")
        session.tool("Bash", "\n".join(log), failed=True, command=f"pytest -k {n}")


def span_tokens(span):
    return sum(estimate(r.message.text) + sum(estimate(it.text) for it in r.message.results) for r in span)


@pytest.mark.parametrize(
    "bad", [DOWN, "", "{}", "<think>So, the cart", Answer('{"summary": "The cart w', complete=False)]
)
async def test_an_empty_or_cut_off_answer_is_retried_once_and_never_replaces_what_is_known(session, bad):
    before = await session.compact(bad, GOOD)
    assert [summary.text for summary in before.summaries] == ["The cart was split."]
    session.user("Now the checkout.")
    model = Model(bad)
    pack = session.build(await session.propose(model))
    assert (pack.summaries, pack.task_goal) == (before.summaries, before.task_goal)
    first, second = model.asked
    assert second.max_out > first.max_out


@pytest.mark.parametrize(
    "answer",
    [
        "The cart was split.",
        "<think>{hm}</think>\nThe cart was split.",
        f"```json\n{json.dumps(GOOD)}\n```",
        f"Here you are:\n{json.dumps(GOOD)}\nAnything else?",
        "{'summary': 'The cart was split.', 'todos': 7, 'decisions': [[], {'decision': {}},]}",
    ],
)
async def test_prose_and_untidy_json_become_the_summary(session, answer):
    (summary,) = (await session.compact(answer)).summaries
    assert (summary.text, summary.entry, summary.last) == ("The cart was split.", "00000001", "00000002")


async def test_a_span_is_read_once_from_about_a_third_of_its_tokens(session):
    work(session, 40)
    model = Model(GOOD)
    await session.propose(model)
    (ask,) = model.asked
    assert 0.2 < estimate(ask.system + ask.user) / span_tokens(session.span) < 0.36
    for n in range(40):
        assert all(kept in ask.user for kept in (f"Step {n} begins.", f"src/{n}.py", f"FAILED test_{n}"))


async def test_chunks_hold_whole_steps_and_fit_their_share_of_the_window(session):
    work(session, 20)
    session.user("长" * 9000)
    model = Model(GOOD)
    proposals = await session.propose(model, window=8000)
    assert len(proposals) == len(model.asked) > 2
    for ask in model.asked:
        assert estimate(ask.user) <= 3200
        assert estimate(ask.system + ask.user) + 2 * ask.max_out <= 8000
    assert sum(ask.user.count("pytest -k 7 =>") for ask in model.asked) == 1
    assert "The cart was split." in model.asked[1].user


def test_parallel_results_stay_in_the_chunk_of_their_calls():
    session = Session()
    for step in range(6):
        session.add(Message("assistant", (Text(f"step{step}"), *(ToolCall(n, "x", "{}") for n in "ab"))))
        for name in "ab":
            session.add(Message("user", (ToolResult(name, (Text(f"step{step}"),)),)))
    chunks = session.packer.strip(session.span, 50)
    assert [re.findall(r"step(\d)", chunk) for chunk in chunks] == [[str(step)] * 3 for step in range(6)]


async def test_a_chunk_that_fails_costs_only_itself(session):
    work(session, 20)
    model = Model(DOWN, DOWN, GOOD)
    assert len(await session.propose(model, window=8000)) == len(model.asked) - 2 > 0


async def test_the_model_changes_items_by_the_ids_that_it_is_shown(session):
    session.tool("Bash", "Exit code 1\nno linker", command="cargo build")
    first = {
        "decisions": [{"decision": "Use SQLite", "reason": "One file", "entry": "00000002"}],
        "todos": [{"id": 1, "content": "Port tax"}, {"id": 2, "content": "Port fees", "blocked_by": [1]}],
        "contracts": [{"name": "POST /cart", "request": "sku", "response": "id", "errors": ["404", "409"]}],
    }
    pack = await session.compact(first)
    assert (pack.decisions[0].entry, pack.decisions[0].date) == ("00000002", "2026-03-01")
    assert pack.todo_state[1].blocked_by == (pack.todo_state[0].id,)

    def second(ask):
        def id_of(text):
            return re.search(rf"\(id (\w+)\) .*{text}", ask.user)[1]

        return {
            "decisions": [{"decision": "Use Postgres", "replaces": id_of("SQLite")}],
            "todos": [{"id": id_of("Port tax"), "status": "done"}, {"id": 1, "content": "Port refunds"}],
            "failures": [{"id": id_of("cargo"), "reason": "gcc is missing"}],
        }

    session.user("SQLite locks up.")
    pack = await session.compact(second)
    assert [decision.decision for decision in pack.decisions] == ["Use Postgres"]
    assert [todo.status for todo in pack.todo_state] == ["completed", "pending", "pending"]
    assert pack.failed_attempts[0].reason == "gcc is missing"
    assert pack.interface_contracts[0].errors == "404; 409"


async def test_the_model_cannot_close_a_tools_todo(session):
    session.todos(ship="pending")
    (todo,) = session.build().todo_state
    session.user("How is it going?")
    pack = await session.compact({"todos": [{"id": todo.id, "status": "completed"}, {"content": "Rest"}]})
    assert pack.todo_state == (todo,)


async def test_late_proposals_join_a_pack_that_already_holds_their_span(session):
    session.user("Prices are in cents here.")
    late = await session.propose(Model(GOOD | {"constraints": ["Prices are in cents here."]}))
    session.build()
    session.user("Now the checkout.")
    pack = session.build(late)
    assert session.rules == ["Prices are in cents here."]
    assert "The cart was split." in session.text
    assert len(pack.user_words) == 3


async def test_a_model_that_hands_back_the_form_adds_nothing(session):
    await session.compact(lambda ask: ask.system)
    assert session.pack.decisions == session.pack.todo_state == session.pack.interface_contracts == ()
    assert "250 words" not in session.text


async def test_a_secret_in_the_answer_is_removed(session):
    leak = "write to billing@example.com"
    lists = {
        "decisions": [{"decision": leak, "reason": leak}],
        "todos": [leak],
        "contracts": [{"name": leak}],
    }
    assert "example.com" not in repr(await session.compact({"summary": leak} | lists))


KEYS = st.sampled_from(
    [
        "summaries",
        "constraints",
        "retired",
        "decisions",
        "todos",
        "contracts",
        "failures",
        "id",
        "quote",
        "name",
    ]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.just("\ud83d"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.dictionaries(KEYS, ANY_JSON) | ANY_JSON)
async def test_no_answer_costs_a_fact(answer):
    session = Session()
    session.user("Port the cart. Never push to main.")
    await session.compact(json.dumps(answer))
    assert session.rules == ["Never push to main."]
