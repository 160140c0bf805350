import pytest

from gateway.conversation.errors import Fault
from tests.support.provider import Failure, ScriptedProvider
from tests.support.upstream import Caller, calling, configured, entry


@pytest.mark.parametrize(
    ("speaks", "base", "expected"),
    [
        ("chat", "", "/v1/chat/completions"),
        ("chat", "/", "/v1/chat/completions"),
        ("chat", "/api", "/api/v1/chat/completions"),
        ("chat", "/v1/", "/v1/chat/completions"),
        ("chat", "/api/paas/v4", "/api/paas/v4/chat/completions"),
        ("chat", "/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("chat", "/chat/completions", "/chat/completions"),
        ("chat", "/vendor", "/vendor/v1/chat/completions"),
        ("messages", "", "/v1/messages"),
        ("messages", "/v1", "/v1/messages"),
        ("messages", "/v1/team/anthropic", "/v1/team/anthropic/v1/messages"),
        ("messages", "/api/v1/chat/completions", "/api/v1/messages"),
        ("responses", "/api", "/api/v1/responses"),
        ("responses", "/backend/codex/responses", "/backend/codex/responses"),
    ],
)
async def test_a_base_url_may_be_a_root_a_version_or_the_endpoint(speaks, base, expected):
    async with (
        ScriptedProvider() as provider,
        configured(entry(provider, speaks, baseUrl=provider.url + base)) as providers,
    ):
        await Caller(providers).ask(speaks)
    assert [received.path for received in provider.requests] == [expected]


async def test_a_query_and_a_login_in_the_url_are_sent_but_never_shown():
    echo = Failure(500, "No luck with key=query-secret or pass%40word1")
    async with ScriptedProvider(lambda received: echo, key=None) as provider:
        url = provider.url.replace("//", "//ada:pass%40word1@") + "/v1?key=query-secret"
        async with configured(entry(provider, baseUrl=url)) as providers:
            error = await Caller(providers).failure()
    (received,) = provider.requests
    assert received.query == "key=query-secret"
    assert received.headers["authorization"] == "Basic YWRhOnBhc3NAd29yZDE="
    assert "query-secret" not in error.message
    assert "word1" not in error.message


async def test_a_404_shows_the_url_that_was_used():
    async with calling(Failure(404, "Not found")) as caller:
        error = await caller.failure()
    assert f"{caller.provider.url}/v1/chat/completions answered 404" in error.message
    assert "providers.default.baseUrl" in error.message
    assert (error.fault, error.final) == (Fault.PROVIDER, True)


async def test_a_doubled_path_segment_is_pointed_out():
    async with (
        ScriptedProvider(lambda received: Failure(404, "Not found")) as provider,
        configured(entry(provider, baseUrl=f"{provider.url}/v1/v1")) as providers,
    ):
        assert 'has "v1" twice' in (await Caller(providers).failure()).message


async def test_a_redirect_is_reported_and_not_followed():
    async with ScriptedProvider() as elsewhere:
        target = f"{elsewhere.url}/v1/chat/completions"
        async with calling(Failure(307, b"", {"location": target})) as caller:
            assert f"redirects to {target}" in (await caller.failure()).message
    assert elsewhere.requests == []
