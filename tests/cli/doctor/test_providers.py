import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.support.process import free_port
from tests.support.provider import Answer, Bytes, Failure, ScriptedProvider
from tests.support.provider.prompt import count_tokens


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("gateway.cli.doctor.providers._CACHE_PAUSES_S", (0, 0))


def uncached(received):
    return (
        Answer("OK", extra={"usage": {"prompt_tokens": received.tokens, "completion_tokens": 1}})
        if received.dialect == "chat"
        else "OK"
    )


@pytest.mark.parametrize("kind", ["openai-compatible", "anthropic", "openai-responses"])
async def test_a_check_costs_what_the_help_says(clinic, provider, kind):
    provider.models = ("claude-sonnet-4-5",)
    clinic.configure({"type": kind, "modelId": "claude-sonnet-4-5"})
    report = await clinic.online()
    assert "Faults: 0. Warnings: 0." in report.output
    assert "Its cache served" in report.output
    assert [received.tokens // 100 for received in provider.requests] == [0, 0, 0, 45, 45]
    assert {received.purpose for received in provider.requests} == {"probe"}


async def test_offline_sends_nothing(clinic, provider):
    await clinic.offline()
    assert (provider.requests, provider.listings) == ([], 0)


async def test_a_refused_key(clinic):
    clinic.configure({"apiKey": "sk-another-key"})
    assert "Check the key in providers.default.apiKey" in (await clinic.online()).only("fault")


async def test_a_provider_that_is_down(clinic):
    clinic.configure({"baseUrl": f"http://127.0.0.1:{free_port()}"})
    assert "cannot be reached" in (await clinic.online()).only("fault")


async def test_a_doubled_path(clinic):
    async with Server(web.Application()) as nothing:
        clinic.configure({"baseUrl": str(nothing.make_url("/v1/v1"))})
        assert 'The path has "v1" twice' in (await clinic.online()).only("fault")


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Bytes(b"<html><title>Welcome \x1b[2J</title>", "text/html"), 'a web page instead of JSON ("Welcome'),
        (Bytes(b"", status=302, headers={"location": "/oauth/authorize?state=sk-1"}), "/oauth/authorize."),
    ],
)
async def test_a_page_or_a_login_for_an_answer(clinic, provider, reply, words):
    provider.script = lambda received: reply
    found = (await clinic.online()).only("fault")
    assert words in found
    assert "providers.default.baseUrl" in found


@pytest.mark.parametrize(
    ("written", "fix"),
    [
        ({}, 'Set providers.default.type to "anthropic"'),
        (
            {"type": "anthropic", "dialects": ["responses"]},
            'Remove "responses" from providers.default.dialects',
        ),
    ],
)
async def test_the_wrong_dialect(clinic, written, fix):
    async with ScriptedProvider(dialects=("messages",), key=clinic.provider.key) as anthropic:
        clinic.configure({"baseUrl": anthropic.url, **written})
        assert fix in (await clinic.online()).only("fault")


async def test_dialects_that_go_unused(clinic):
    assert 'dialects to ["chat", "messages", "responses"]' in (await clinic.online()).output
    clinic.configure({"dialects": ["messages", "responses"]})
    assert "translates" not in (await clinic.online()).output


async def test_an_unknown_model_is_given_its_nearest(clinic, provider):
    provider.models = ("claude-sonnet-4-5-20250929", "gpt-5")
    provider.script = lambda received: Failure(404, "No such model.", code="model_not_found")
    clinic.configure({"modelId": "claude-sonet-4.5", "models": {"small": {"modelId": "gpt5"}}})
    report = await clinic.online()
    own, routed = report.all("warning")
    assert "lists: claude-sonnet-4-5," in own
    assert "models.small.modelId. The nearest that it lists: gpt-5," in routed
    assert 'It has no model "claude-sonet-4.5"' in report.only("fault")


@pytest.mark.parametrize(
    ("written", "words"),
    [({"modelId": None}, "no model of its own"), ({"apiKey": None, "auth": "forward"}, "logins")],
)
async def test_a_provider_that_cannot_be_asked_is_no_fault(clinic, provider, written, words):
    clinic.configure(written)
    report = await clinic.online()
    assert (report.status, provider.requests) == (0, [])
    assert words in report.output


@pytest.mark.parametrize(
    ("listed", "level", "words"),
    [
        ({"max_model_len": 32_768}, "fault", "Set providers.default.contextWindow to 32768"),
        ({"meta": {"n_ctx": 8192}}, "fault", "contextWindow to 8192"),
        ({"context_length": 1_000_000}, "note", "To compact less often"),
        ({"max_input_tokens": 131_072}, "ok", "Its window is 131,072 tokens"),
        ({"context_window": "large"}, "note", "add --fill-window. That may cost 121,600 tokens"),
    ],
)
async def test_the_window_is_read_from_the_listing(clinic, listed, level, words):
    class Listing(ScriptedProvider):
        def _list(self, request):
            return web.json_response({"data": [{"id": "test-model", **listed}]})

    async with Listing(key=clinic.provider.key) as provider:
        clinic.configure({"baseUrl": provider.url})
        assert any(words in each for each in (await clinic.online()).all(level))


@pytest.mark.parametrize(
    ("kind", "window", "level", "words"),
    [
        ("anthropic", 16_000, "fault", "contextWindow to 16000"),
        ("openai-responses", 16_000, "fault", "refuses 19,000 tokens, and names no limit"),
        ("openai-compatible", 20_000, "ok", "It read a request of 19,0"),
    ],
)
async def test_the_window_is_filled_on_request(clinic, provider, kind, window, level, words):
    provider.window = window
    clinic.configure({"type": kind, "contextWindow": 20_000})
    assert any(words in each for each in (await clinic.online("--fill-window")).all(level))


async def test_a_provider_that_truncates_in_silence(clinic, provider):
    provider.count = lambda text: min(count_tokens(text), 8000)
    clinic.configure({"contextWindow": 20_000})
    assert "It read only 8,0" in (await clinic.online("--fill-window")).only("fault")


async def test_a_rate_limit_leaves_window_and_cache_unchecked(clinic, provider):
    provider.script = lambda received: (
        Failure(429, "Too many tokens per minute.") if received.tokens > 99 else "OK"
    )
    clinic.configure({"contextWindow": 20_000})
    window, cache = (await clinic.online("--fill-window")).all("warning")
    assert "the window is not checked" in window
    assert "the cache is not checked" in cache


@pytest.mark.parametrize(
    ("model", "dialects", "fix"),
    [
        ("test-model", ("chat",), "Ask the provider"),
        ("claude-sonnet-4-5", ("chat",), "quirks.cacheMarks"),
        ("claude-sonnet-4-5", ("chat", "messages"), 'type to "anthropic"'),
    ],
)
async def test_no_cache_hits(clinic, model, dialects, fix):
    async with ScriptedProvider(
        uncached, key=clinic.provider.key, dialects=dialects, models=None
    ) as provider:
        clinic.configure({"baseUrl": provider.url, "modelId": model})
        found = (await clinic.online()).only("warning")
    assert "no cached tokens" in found
    assert fix in found


async def test_a_provider_that_reports_no_usage_leaves_the_window_in_doubt(clinic, provider):
    provider.script = lambda received: Answer("OK", extra={"usage": None})
    clinic.configure({"contextWindow": 20_000})
    assert "does not say how many it read" in (await clinic.online("--fill-window")).output


async def test_a_window_too_small_for_any_cache(clinic, provider):
    clinic.configure({"contextWindow": 4096})
    assert "too small to check the cache" in (await clinic.online()).output
    assert max(received.tokens for received in provider.requests) < 100
