"""Tools, their names and the ids of their calls, on the way to a provider and back."""

import json

import pytest

from gateway.conversation.errors import GatewayError
from tests.support.dialects import CROSSINGS, SCHEMA, Pair, calling, chunks, results, tool, user
from tests.support.provider import Answer, Call

for_codex = pytest.mark.parametrize("provider", ["chat", "messages"])
for_claude_code = pytest.mark.parametrize("provider", ["chat", "responses"])

PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: hunk+"},
}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "", "tools": list(tools)}


def function_call(call_id, name="read"):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}"}


@for_codex
@pytest.mark.parametrize("stream", [True, False])
def test_a_freeform_tool_becomes_a_function_of_one_string_and_comes_back_freeform(provider, stream):
    pair, patch = Pair("responses", provider, tools=[PATCH]), '*** Begin "é"\n{}'
    pair.ask(Answer(calls=[Call("apply_patch", {"input": patch})], piece=3), stream)
    assert "start: hunk+" in json.dumps(pair.sent["tools"])
    [item] = pair.body["output"]
    assert (item["type"], item["input"]) == ("custom_tool_call", patch)

    pair.history.append({"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "ok"})
    step = pair.send()["messages"][1]
    given = (
        step["content"][0]["input"]
        if provider == "messages"
        else step["tool_calls"][0]["function"]["arguments"]
    )
    assert (given if provider == "messages" else json.loads(given)) == {"input": patch}


@pytest.mark.parametrize("arguments", ['{"patch": "*** Begin"}', "*** Begin"])
def test_freeform_text_is_found_under_another_name_or_bare(arguments):
    pair = Pair("responses", "chat", tools=[PATCH])
    pair.ask(Answer(calls=[Call("apply_patch", arguments)]))
    assert pair.calls[0].arguments == "*** Begin"


@pytest.mark.parametrize("provider", ["messages", "responses"])
def test_a_chat_clients_custom_tool_comes_back_custom(provider):
    pair = Pair("chat", provider, tools=[{"type": "custom", "custom": {"name": "sh"}}])
    pair.ask(Answer(calls=[Call("sh", {"input": "ls"})]), stream=False)
    assert pair.body["choices"][0]["message"]["tool_calls"][0]["custom"] == {"name": "sh", "input": "ls"}


@for_codex
def test_namespaces_are_flattened_reversibly(provider):
    read = tool("responses")
    tools = [namespace("functions", read), namespace("files", read), tool("responses", "files__read")]
    pair = Pair("responses", provider, [{"type": "additional_tools", "role": "developer", "tools": tools}])
    pair.history.append(user("Go"))
    pair.send()
    names = pair.tool_names
    assert names[:2] == ["read", "files__read"]

    pair.ask(Answer(calls=[Call(name) for name in names]))
    expected = [("functions", "read"), ("files", "read"), (None, "files__read")]
    assert [(call.namespace, call.name) for call in pair.calls] == expected
    pair.answer([{"type": "input_text", "text": "listed output"}])
    history = json.dumps(pair.send()["messages"])
    assert all(f'"{name}"' in history for name in names)
    assert history.count("listed output") == 3


@for_codex
def test_a_message_between_agents_is_read_out(provider):
    parts = [
        {"type": "input_text", "text": "Task:"},
        {"type": "encrypted_content", "encrypted_content": "Dig"},
    ]
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/w", "content": parts}
    pair = Pair("responses", provider, [item])
    assert all(word in json.dumps(pair.send()) for word in ("/root/w", "Task:", "Dig"))
    parts[1]["encrypted_content"] = "gAAAAABo-real_ciphertext=="
    with pytest.raises(GatewayError, match="`encrypted_content`"):
        pair.send()


def test_the_items_of_one_step_become_one_message():
    pair = Pair("responses", "chat")
    pair.ask(Answer("Looking.", [Call("a"), Call("b")], thinking="Hm."))
    pair.answer()
    assert len(pair.body["output"]) == 4
    _, step, *answers = pair.send()["messages"]
    assert (step["reasoning_content"], step["content"], len(step["tool_calls"])) == ("Hm.", "Looking.", 2)
    assert [answer["role"] for answer in answers] == ["tool", "tool"]


@pytest.mark.parametrize("provider", ["chat", "messages", "responses"])
def test_a_message_between_a_call_and_its_output_moves_behind_the_outputs(provider):
    hook = {"role": "developer", "content": "From a hook"}
    history = [
        user("Go"),
        function_call("c1"),
        function_call("c2"),
        hook,
        *results("responses", ["c1", "c2"]),
    ]
    pair = Pair("responses", provider, history, {"adjacent_results": True})
    pair.send()
    assert "From a hook" in json.dumps(pair.messages[-1])


def test_ids_that_a_provider_would_refuse_are_mapped_without_collisions():
    ids = ["functions.read:0", "functions_read_0", "functions:read.0", "x" * 70]
    history = [user("Go"), *map(function_call, ids), *results("responses", ids)]
    history += [function_call(ids[1]), *results("responses", [ids[1]])]
    pair = Pair("responses", "messages", history)
    messages = pair.send()["messages"]
    assert len({block["id"] for step in messages[1::2] for block in step["content"]}) == 5
    assert pair.send()["messages"] == messages


@pytest.mark.parametrize("client", ["messages", "responses"])
@pytest.mark.parametrize("repeated", ["Bash:0", "call_0", "functions_a_long_tool_name_0"])
def test_a_repeated_id_is_unique_for_the_client_and_restored_for_its_provider(client, repeated):
    pair, seen = Pair(client, "chat"), set()
    for _ in range(3):
        pair.ask(Answer(calls=[Call("Bash", id=repeated)]))
        seen.add(pair.calls[0].id)
        pair.answer()
    assert len(seen) == 3
    messages = pair.send()["messages"]
    assert [step["tool_calls"][0]["id"] for step in messages[1::2]] == [repeated] * 3
    assert [answer["tool_call_id"] for answer in messages[2::2]] == [repeated] * 3


def test_calls_without_ids_get_them():
    pair = Pair("messages", "chat")
    pair.ask(chunks(calling("a", "{}"), calling("b", "{}")))
    pair.answer()
    assert len({call["id"] for call in pair.send()["messages"][1]["tool_calls"]}) == 2


@pytest.mark.parametrize(("client", "provider"), CROSSINGS)
def test_a_long_name_is_shortened_and_restored(client, provider):
    names = [f"mcp__{'server.' * 9}__{end}" for end in ("get", "set")]
    pair = Pair(client, provider, tools=[tool(client, name) for name in names])
    pair.send()
    short = pair.tool_names
    pair.ask(Answer(calls=[Call(short[1])]))
    assert pair.calls[0].name == names[1]
    pair.answer()
    pair.send()
    assert pair.tool_names == short
    assert short[1] in json.dumps(pair.messages)


@for_claude_code
def test_a_deferred_tool_is_offered_once_it_is_referenced(provider):
    deferred = [tool("messages", name, defer_loading=True) for name in ("mail", "unused")]
    pair = Pair("messages", provider, tools=[*deferred, tool("messages", "ToolSearch")])
    pair.ask(Answer(calls=[Call("ToolSearch")]))
    assert pair.tool_names == ["ToolSearch"]
    pair.answer([{"type": "tool_reference", "tool_name": "mail"}])
    pair.send()
    assert pair.tool_names == ["ToolSearch", "mail"]
    assert "mail" in json.dumps(pair.messages[-1])


@for_claude_code
def test_a_system_message_can_add_a_tool(provider):
    added = {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": tool("messages", "mail")},
    }
    pair = Pair("messages", provider, [user("Go"), {"role": "system", "content": [added]}])
    pair.send()
    assert pair.tool_names == ["mail"]


@pytest.mark.parametrize(
    ("client", "search"),
    [
        ("messages", {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}),
        ("responses", {"type": "tool_search"}),
    ],
)
def test_all_tools_are_offered_when_only_the_vendor_could_search(client, search):
    pair = Pair(client, "chat", tools=[search, tool(client, defer_loading=True)])
    pair.send()
    assert pair.tool_names == ["read"]


@for_codex
def test_a_clients_search_loads_tools_without_spoiling_signed_thinking(provider):
    pair = Pair("responses", provider, tools=[SEARCH])
    pair.ask(Answer(calls=[Call("tool_search", {"path": "mail"})], thinking="Before"))
    item = pair.body["output"][-1]
    assert (item["type"], item["execution"], item["arguments"]) == (
        "tool_search_call",
        "client",
        {"path": "mail"},
    )

    found = [namespace("mail", tool("responses", defer_loading=True))]
    pair.history.append({"type": "tool_search_output", "call_id": item["call_id"], "tools": found})
    pair.ask(Answer(calls=[Call("mail__read")], thinking="After"))
    assert pair.tool_names == ["tool_search", "mail__read"]
    assert (pair.calls[0].namespace, pair.calls[0].name) == ("mail", "read")
    pair.answer()
    assert "After" in json.dumps(pair.send())


@pytest.mark.parametrize(
    ("client", "search"),
    [
        ("responses", {"type": "web_search"}),
        ("messages", {"type": "web_search_20250305", "name": "web_search"}),
    ],
)
def test_web_search_is_left_out_beside_other_tools_and_refused_alone(client, search):
    pair = Pair(client, "chat", tools=[search, tool(client)])
    pair.send()
    assert pair.tool_names == ["read"]
    with pytest.raises(GatewayError, match=search["type"]):
        Pair(client, "chat", tools=[search]).send()


@pytest.mark.parametrize(("client", "provider"), CROSSINGS)
def test_a_forced_tool_stays_forced(client, provider):
    forcing = {
        "chat": {"type": "function", "function": {"name": "read"}},
        "messages": {"type": "tool", "name": "read"},
        "responses": {"type": "function", "name": "read"},
    }
    pair = Pair(client, provider, tools=[tool(client, "other"), tool(client)], tool_choice=forcing[client])
    assert pair.send()["tool_choice"] == forcing[provider]
    assert pair.tool_names == ["other", "read"]


def test_allowed_tools_narrow_the_list_and_calls_can_be_one_at_a_time():
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "read"}]}
    tools = [tool("responses", "other"), tool("responses")]
    pair = Pair("responses", "messages", tools=tools, tool_choice=allowed, parallel_tool_calls=False)
    assert pair.send()["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    assert pair.tool_names == ["read"]


def test_broken_arguments_in_a_history_are_still_json():
    history = [user("Go"), function_call("c1") | {"arguments": '{"cut'}, *results("responses", ["c1"])]
    [call] = Pair("responses", "chat", history).send()["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"input": '{"cut'}
