"""What needs the providers and the runtime together."""

import pytest

from tests.support.dialects import results, tool, user
from tests.support.provider import Failure, ScriptedProvider
from tests.support.talk import Agent, filler, reading
from tests.support.upstream import entry


@pytest.fixture
async def spare():
    async with ScriptedProvider(lambda received: "from the spare", key="sk-spare") as provider:
        yield provider


@pytest.mark.parametrize("speaks", ["chat", "messages"])
async def test_the_fallback_answers_and_is_asked_first_while_the_other_cools(start, provider, spare, speaks):
    provider.script = lambda received: Failure(503)
    providers = {"default": {"fallback": ["spare"]}, "spare": entry(spare, speaks)}
    async with start(providers=providers) as gw:
        assert [await gw.say(text) for text in ("one", "two")] == ["from the spare"] * 2
    assert len(provider.requests) == 1


async def test_a_bad_request_goes_to_no_fallback(start, provider, spare):
    provider.script = lambda received: Failure(400, "Unknown parameter")
    providers = {"default": {"fallback": ["spare"]}, "spare": entry(spare)}
    async with start(providers=providers) as gw:
        assert [(await gw.chat(text)).status_code for text in ("one", "two")] == [400, 400]
    assert (len(provider.requests), spare.requests) == (2, [])


async def test_a_forwarded_credential_reaches_no_summariser_fallback_or_file(start, provider, spare):
    provider.script = lambda received: filler(600)
    default = {"auth": "forward", "apiKey": None, "fallback": ["spare"], "contextWindow": 4000}
    providers = {"default": default, "spare": entry(spare)}
    async with start(providers=providers, compaction={"provider": "spare"}) as gw:
        for turn in range(10):
            await gw.say(f"Turn {turn}", key="long")
        provider.script = lambda received: Failure(503)
        await gw.say("One more", key="long")
    assert {received.purpose for received in provider.requests} == {None}
    assert {received.purpose for received in spare.requests} >= {None, "compaction"}
    assert not any(provider.key in str(received.headers) for received in spare.requests)
    assert not any(
        provider.key.encode() in path.read_bytes() for path in gw.folder.rglob("*") if path.is_file()
    )


async def test_reasoning_that_a_relay_cannot_decrypt_is_left_out_after_one_refusal(start, provider):
    def old_reasoning(received):
        return any(item.get("encrypted_content") == sealed for item in received.messages)

    model = provider.script = reading(thinking="Let me look.")
    agent = Agent("Read the files.", "responses", {"x-session-key": "old thread"})
    async with start(providers={"default": {"type": "openai-responses"}}) as gw:
        sealed = (await agent.step(gw)).json()["output"][0]["encrypted_content"]
        refusal = Failure(400, "It could not be read.", code="invalid_encrypted_content")
        provider.script = lambda received: refusal if old_reasoning(received) else model(received)
        await agent.work(gw, 2)
    assert [old_reasoning(received) for received in provider.turns] == [False, True, False, False]
    assert provider.refusals == []


async def test_a_step_that_a_chat_client_split_is_joined_again(gw, provider):
    call = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    split = [{"role": "assistant", "tool_calls": [call]}, {"role": "assistant", "content": "Looking."}]
    await gw.chat([user("Go"), *split, *results("chat", ["c1"])], tools=[tool("chat")])
    joined = {"role": "assistant", "content": "Looking.", "tool_calls": [call]}
    assert provider.turns[0].body["messages"][1] == joined
