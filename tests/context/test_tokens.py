import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.context.tokens import Tokenizer, estimate
from tests.support.vocabulary import VOCABULARY


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


async def fetched(body):
    async def serve(request):
        return web.Response(body=body)

    tokenizer = Tokenizer()
    async with RawTestServer(serve) as server:
        await tokenizer.fetch(str(server.make_url("/")))
    return tokenizer


async def test_the_vocabulary_is_fetched_once_and_counts_any_text():
    await fetched(VOCABULARY)
    tokenizer = Tokenizer()
    await tokenizer.load()

    assert (tokenizer.exact, tokenizer.count("Hello, world!")) == (True, 4)
    assert tokenizer.count("<|endoftext|>") > 1
    assert tokenizer.count(" " * 1_000_000 + "\ud83d") > 1000


async def test_a_wrong_download_is_not_kept_and_leaves_the_estimate(tmp_path, caplog):
    tokenizer = await fetched(b"<html>Sign in</html>")

    assert (tokenizer.exact, list(tmp_path.iterdir())) == (False, [])
    assert "tokens.download" in caplog.text


def test_the_estimate_knows_chinese_from_english():
    assert (estimate("a" * 400), estimate("通" * 100)) == (100, 100)
