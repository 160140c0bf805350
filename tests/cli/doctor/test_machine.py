import os
import sys

import pytest

from gateway import __version__
from gateway.context.tokens import vocabulary_path
from tests.support.admin import Api
from tests.support.process import free_port
from tests.support.vocabulary import VOCABULARY


async def test_a_running_gateway_with_sound_indexes(clinic, start):
    async with start(gateway={"port": clinic.port}) as gw:
        await gw.say("Hello.", key="k")
        await Api(gw).get("/memory/search", q="hello")
        clinic.configure({"contextWindow": clinic.provider.window})
        report = await clinic.offline()
        assert await gw.say("Again.", key="k") == "ok"
    assert "Faults: 0. Warnings: 0." in report.output
    assert f"is running at {clinic.url}" in report.output
    assert "The indexes pass" in report.output


async def test_a_gateway_that_was_started_with_other_settings(clinic, start):
    async with start(gateway={"port": clinic.port}):
        clinic.configure({"modelId": "newer", "contextWindow": clinic.provider.window})
        assert "modelId test-model (now newer)" in (await clinic.offline()).only("warning")
        clinic.configure({"apiKey": "sk-a-newer-key"})
        assert "started with another key" in (await clinic.offline()).only("fault")


async def test_a_gateway_that_was_started_before_an_upgrade(clinic, start, monkeypatch):
    monkeypatch.setattr("gateway.cli.doctor.port.__version__", "99.0")
    async with start(gateway={"port": clinic.port}):
        clinic.configure({"contextWindow": clinic.provider.window})
        assert f"version {__version__} (now 99.0)" in (await clinic.offline()).only("warning")


async def test_a_gateway_on_another_port_holds_the_folder(clinic, gw):
    assert "A gateway with another address is using" in (await clinic.offline()).only("fault")


async def test_another_program_on_the_port_is_sent_no_key(clinic, provider):
    clinic.configure(gateway={"port": int(provider.url.rpartition(":")[2])})
    assert "Another program is using port" in (await clinic.offline()).only("fault")
    assert provider.listings == 0


async def test_an_address_that_cannot_be_bound(clinic):
    clinic.configure(gateway={"host": "::ffff:0:1"})
    assert "Check gateway.host" in (await clinic.offline()).only("fault")


async def test_a_public_address_without_a_secret(clinic):
    clinic.configure({"apiKey": None}, gateway={"host": "0.0.0.0"})
    assert "Set gateway.tokens" in (await clinic.offline()).only("fault")


async def test_a_gateway_named_by_its_url_judges_the_clients_keys(clinic, start):
    async with start() as gw:
        remote = ("--url", gw.url, "--token")
        os.environ.update(ANTHROPIC_BASE_URL=gw.url, ANTHROPIC_API_KEY=gw.key)
        assert "Faults: 0" in (await clinic.run(*remote, gw.key)).output
        assert "wants another token" in (await clinic.run(*remote, "sk-wrong")).only("fault")
        os.environ["ANTHROPIC_API_KEY"] = "sk-wrong"
        assert "does not take ANTHROPIC_API_KEY" in (await clinic.run(*remote, gw.key)).only("fault")
    assert "No gateway answers" in (await clinic.run("--url", gw.url)).only("fault")


@pytest.mark.parametrize("section", ["transcript", "memory"])
async def test_a_folder_that_cannot_be_written(clinic, section):
    clinic.configure(**{section: {"dir": "own.json/below"}})
    assert f"Point {section}.dir at a folder" in (await clinic.offline()).only("fault")


async def test_a_missing_tokenizer_is_a_note_and_a_damaged_one_a_warning(clinic):
    assert "The tokenizer is not on disk" in (await clinic.offline()).output
    clinic.write(vocabulary_path(), "half a download")
    assert "damaged" in (await clinic.offline()).only("warning")
    clinic.write(vocabulary_path(), VOCABULARY)
    assert "The tokenizer is on disk" in (await clinic.offline()).output


@pytest.mark.parametrize("index", [".index.sqlite", ".search/default.sqlite"])
async def test_a_damaged_index_is_named_and_left(clinic, index):
    path = clinic.write(f"sessions/{index}", "no database " * 99)
    assert f"The index {path} cannot be read" in (await clinic.offline()).only("warning")
    assert path.read_text() == "no database " * 99


@pytest.mark.parametrize(
    ("memory", "words"),
    [
        ({"backend": "qmd", "qmdCommand": "./absent"}, "Install QMD"),
        ({"backend": "lucene"}, "Use one of: sqlite, qmd"),
        ({"embeddingModel": "all-MiniLM-L6-v2"}, "[embeddings]"),
    ],
)
async def test_a_search_that_cannot_start(clinic, monkeypatch, memory, words):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    clinic.configure(memory=memory)
    assert words in (await clinic.offline()).only("fault")


async def test_a_database_that_cannot_be_used(clinic):
    clinic.configure(storage={"url": f"postgresql://me:sk-password@127.0.0.1:{free_port()}/clawgate"})
    assert "storage.url" in (await clinic.offline()).only("fault")


@pytest.mark.postgres
async def test_a_database_is_asked_only_when_its_settings_are_trusted(clinic, database):
    clinic.configure(file="openclaw.json", storage={"url": database})
    assert "Transcripts go to" in (await clinic.run("--config", "openclaw.json", "--offline")).output
    clinic.configure({"baseUrl": "http://relay.invalid"}, file="openclaw.json", storage={"url": database})
    assert "The database is asked only with --config" in (await clinic.run("--offline")).output
