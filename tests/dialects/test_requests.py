"""Content, options and refusals in a translated request."""

import json

import pytest
from msgspec import Raw

from gateway.conversation.errors import Fault, GatewayError
from gateway.conversation.wire import Dialect
from gateway.dialects.translation import convert
from tests.support.dialects import CROSSINGS, DIALECTS, PAIRS, PICTURE, SCHEMA, Pair, user
from tests.support.provider import Answer, Call

PDF = "data:application/pdf;base64,JVBERi0="
MEDIA = {
    "chat": [
        {"type": "image_url", "image_url": {"url": PICTURE, "detail": "auto"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
    ],
    "messages": [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="},
            "title": "a.pdf",
        },
    ],
    "responses": [
        {"type": "input_image", "image_url": PICTURE, "detail": "auto"},
        {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
    ],
}
FORMATS = {
    "chat": {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": SCHEMA, "strict": True},
        }
    },
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "responses": {
        "text": {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA, "strict": True}}
    },
}


def with_screenshots(client, provider):
    pair = Pair(client, provider)
    pair.ask(Answer(calls=[Call("shot"), Call("shot")]))
    pair.answer(MEDIA[client][:1])
    pair.send()
    return pair.messages


@pytest.mark.parametrize(("client", "provider"), CROSSINGS)
def test_images_and_documents_cross_over(client, provider):
    pair = Pair(client, provider, [user(MEDIA[client])])
    pair.send()
    image, document = pair.messages[0]["content"]
    assert (image["type"], "iVBORw0KGgo=" in json.dumps(image)) == (MEDIA[provider][0]["type"], True)
    assert document.items() >= MEDIA[provider][1].items()


@pytest.mark.parametrize("client", ["messages", "responses"])
def test_images_in_results_follow_all_the_results_on_chat(client):
    *_, first, second, attached = with_screenshots(client, "chat")
    assert [message["role"] for message in (first, second, attached)] == ["tool", "tool", "user"]
    assert "next user message" in first["content"]
    assert [part["image_url"]["url"] for part in attached["content"]] == [PICTURE, PICTURE]


def test_images_in_results_stay_there_on_responses():
    assert with_screenshots("messages", "responses")[-1]["output"] == MEDIA["responses"][:1]


@pytest.mark.parametrize(
    ("client", "provider", "part"),
    [
        ("messages", "chat", {"type": "document", "source": {"type": "text", "data": "héllo"}}),
        ("responses", "messages", {"type": "input_file", "file_data": "data:text/plain;base64,aMOpbGxv"}),
    ],
)
def test_a_text_document_is_sent_as_its_text(client, provider, part):
    assert "héllo" in json.dumps(Pair(client, provider, [user([part])]).send(), ensure_ascii=False)


def test_a_failed_result_says_so_where_there_is_no_flag():
    pair = Pair("messages", "chat")
    pair.ask(Answer(calls=[Call("read")]))
    pair.answer("No such file")
    pair.history[-1]["content"][0]["is_error"] = True
    assert pair.send()["messages"][-1]["content"] == "[The call failed.]\nNo such file"


@pytest.mark.parametrize(("client", "provider"), CROSSINGS)
def test_a_schema_for_the_answer_crosses_over(client, provider):
    assert Pair(client, provider, **FORMATS[client]).send().items() >= FORMATS[provider].items()


def test_a_schema_with_optional_fields_is_not_made_strict():
    shape = {"type": "json_schema", "schema": SCHEMA | {"required": []}}
    assert (
        Pair("messages", "responses", output_config={"format": shape}).send()["text"]["format"]["strict"]
        is False
    )


def test_json_mode_becomes_an_instruction_for_anthropic():
    assert (
        "JSON"
        in Pair("chat", "messages", response_format={"type": "json_object"}).send()["system"][0]["text"]
    )


@pytest.mark.parametrize(("client", "provider"), PAIRS)
@pytest.mark.parametrize("role", ["system", "user"])
def test_a_system_message_in_mid_history_keeps_its_place(client, provider, role):
    pair = Pair(client, provider, quirks={"system_role": role})
    pair.ask()
    pair.history += [user("Next"), {"role": "system", "content": "Be brief"}]
    pair.send()
    last = pair.messages[-1]
    folded = role == "user" or (provider == "messages" and client != "messages")
    assert "Be brief" in json.dumps(last)
    assert (last["role"] == "user") is ("<system-reminder>" in json.dumps(last)) is folded


@pytest.mark.parametrize("client", DIALECTS)
def test_blank_text_never_reaches_anthropic(client):
    blank = {"type": "output_text" if client == "responses" else "text", "text": " \n"}
    said = {"role": "assistant", "content": [blank, blank | {"text": ""}, blank | {"text": "Hi"}]}
    pair = Pair(client, "messages", [user("a"), said, user("b")])
    assert pair.send()["messages"][1]["content"] == [{"type": "text", "text": "Hi"}]


def test_a_search_that_a_vendor_ran_earlier_is_told_in_words():
    page = {"type": "web_search_result", "url": "https://example.com", "encrypted_content": "secret"}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": [page]}
    pair = Pair("messages", "chat", [user("a"), {"role": "assistant", "content": [found]}, user("b")])
    note = pair.send()["messages"][1]["content"]
    assert "https://example.com" in note
    assert "secret" not in note


@pytest.mark.parametrize(
    ("client", "fields", "name"),
    [
        ("chat", {"n": 2}, "`n`"),
        ("chat", {"logprobs": True}, "`logprobs`"),
        ("chat", {"history": [user([{"type": "input_audio", "input_audio": {}}])]}, "`input_audio`"),
        ("chat", {"temperature": "warm"}, "temperature"),
        ("chat", {"tools": [{"type": "function", "function": {}}]}, "'name'"),
        ("chat", {"tool_choice": {"type": "function", "function": {"name": "absent"}}}, "`absent`"),
        ("messages", {"mcp_servers": [{"name": "x"}]}, "`mcp_servers`"),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "`bash_20250124`"),
        ("messages", {"tools": {"name": "read"}}, "tools"),
        ("responses", {"background": True}, "`background`"),
        ("responses", {"tools": [{"type": "file_search"}]}, "`file_search`"),
        ("responses", {"history": [{"type": "item_reference", "id": "x"}]}, "`item_reference`"),
        ("responses", {"history": [{"type": "compaction", "encrypted_content": "gAAAA"}]}, "`compaction`"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(client, fields, name):
    for provider in set(DIALECTS) - {client}:
        with pytest.raises(GatewayError) as caught:
            Pair(client, provider, **fields).send()
        assert (caught.value.fault, name in caught.value.message) == (Fault.BAD_REQUEST, True)


def test_tuning_hints_are_dropped():
    hints = {"seed": 1, "frequency_penalty": 1, "logit_bias": {"1": 1}, "service_tier": "flex", "stop": None}
    assert Pair("chat", "messages", **hints).send().keys() == {"model", "messages", "max_tokens"}


@pytest.mark.parametrize(("first", "second"), CROSSINGS)
@pytest.mark.parametrize("provider", DIALECTS)
def test_a_stored_history_goes_on_in_another_dialect(first, second, provider):
    before = Pair(first, provider, [user(MEDIA[first])])
    before.ask(Answer("Looking.", [Call("a", id="c1"), Call("b")]))
    called = len(before.history)
    before.answer("The result")
    unknown = [user([{"type": "input_audio", "input_audio": {}}])]
    groups = [before.history[:1], before.history[1:called], before.history[called:], unknown]
    natives = [[Raw(json.dumps(message).encode()) for message in group] for group in groups]
    converted = [new for group in natives for new in convert(group, Dialect(first), Dialect(second))]

    sent = json.dumps(Pair(second, provider, [json.loads(bytes(native)) for native in converted]).send())
    assert [sent.count(text) for text in ("Looking.", "The result", "JVBERi0=", "input_audio")] == [
        1,
        2,
        1,
        1,
    ]
