import pytest

from gateway.conversation.errors import GatewayError
from gateway.providers import probe_dialects
from gateway.settings.schema import ProviderSettings
from tests.support.provider import Bytes, Failure, ScriptedProvider
from tests.support.upstream import entry


async def probe(provider, **changes):
    return await probe_dialects(ProviderSettings.model_validate(entry(provider, **changes)))


@pytest.mark.parametrize("spoken", [["chat"], ["messages", "responses"], ["chat", "messages", "responses"]])
async def test_the_dialects_that_answer_are_found_with_one_tiny_request_each(spoken):
    async with ScriptedProvider(dialects=spoken) as provider:
        assert await probe(provider) == spoken
    assert [received.purpose for received in provider.requests] == ["probe"] * len(spoken)


@pytest.mark.parametrize(
    "other", [Bytes(b"<html>Home</html>", "text/html"), Failure(400, "Not for this model"), Bytes(b"{}")]
)
async def test_a_route_that_exists_but_gives_no_reply_does_not_count(other):
    async with ScriptedProvider(lambda received: "ok" if received.dialect == "chat" else other) as provider:
        assert await probe(provider) == ["chat"]


async def test_when_none_answers_the_failure_of_the_providers_own_type_is_told():
    async with ScriptedProvider() as provider:
        with pytest.raises(GatewayError, match=r"/v1/messages answered 401.*apiKey"):
            await probe(provider, speaks="messages", apiKey="sk-wrong")
