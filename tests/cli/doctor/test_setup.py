import os
import sys

import pytest

from gateway.settings import user_settings_path


async def test_a_sound_setup_has_no_fault_or_warning_and_is_left_as_it_was(clinic):
    report = await clinic.online()
    assert "Faults: 0. Warnings: 0." in report.output
    assert [path.name for path in clinic.home.iterdir()] == ["own.json"]


@pytest.mark.parametrize(
    ("content", "words"),
    [("{", "not valid JSON5"), ('{"provders": {}}', "Did you mean providers?"), (None, "clawgate init")],
)
async def test_settings_that_do_not_load_leave_the_clients_to_check(clinic, content, words):
    if content:
        clinic.write("openclaw.json", content)
    clinic.write(".codex/config.toml", '[model_providers.old]\nwire_api = "chat"')
    settings, codex = (await clinic.run()).all("fault")
    assert words in settings
    assert "wire_api" in codex


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("export RELAY_KEY=sk-in-a-file", "source ~/.zshrc"),
        ("RELAY_KEY=sk-in-a-file\nexport OTHER RELAY_KEY", "source ~/.zshrc"),
        ("  RELAY_KEY=sk-in-a-file", "without exporting"),
        ("# export RELAY_KEY=sk-in-a-file\nexport RELAY_KEY_2=x", None),
    ],
)
async def test_an_unset_key_is_traced_to_the_shells_files(clinic, line, words):
    clinic.configure({"apiKey": "${RELAY_KEY}"})
    clinic.write(".zshrc", line)
    report = await clinic.offline()
    assert "the variable RELAY_KEY is not set" in report.only("fault")
    assert [words in each for each in report.all("warning")] == ([True] if words else [])


async def test_an_optional_key_that_was_not_inherited_is_missed_by_the_provider(clinic):
    clinic.configure({"apiKey": "${RELAY_KEY:-}"})
    clinic.write(".bashrc", "export RELAY_KEY=sk-in-a-file")
    report = await clinic.online()
    assert "It needs a key: set providers.default.apiKey" in report.only("fault")
    assert "did not inherit" in report.only("warning")


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("sk-abcdefg \r", "at one end"),
        ("sk-abc defg", "space inside"),
        ("Bearer sk-abcdefg", "Bearer"),
        ('"sk-abcdefg"', "quotes"),
        ("YOUR_API_KEY", "placeholder"),
    ],
)
async def test_a_badly_pasted_key_is_named_and_not_shown(clinic, key, words):
    clinic.configure({"apiKey": "${RELAY_KEY}"})
    os.environ["RELAY_KEY"] = key
    found = (await clinic.offline()).only("warning")
    assert found.startswith("The variable RELAY_KEY (providers.default.apiKey)")
    assert words in found


async def test_a_plugin_that_is_not_installed(clinic):
    clinic.configure(plugins={"absent": {}})
    assert "plugins.absent: is not installed" in (await clinic.offline()).only("fault")


async def test_a_file_in_this_folder_sends_no_key_to_another_machine(clinic):
    os.environ["HTTP_PROXY"] = clinic.provider.url
    clinic.configure({"baseUrl": "http://relay.invalid"}, file="openclaw.json")
    assert "--config openclaw.json" in (await clinic.run()).only("warning")
    assert (clinic.provider.requests, clinic.provider.listings) == ([], 0)
    assert "answers at http://relay.invalid" in (await clinic.run("--config", "openclaw.json")).output


async def test_the_users_own_file_is_trusted_and_named_when_another_hides_it(clinic):
    os.environ["HTTP_PROXY"] = clinic.provider.url
    clinic.configure({"baseUrl": "http://relay.invalid"}, file=user_settings_path())
    assert "answers at http://relay.invalid" in (await clinic.run()).output
    clinic.configure(file="openclaw.json")
    assert f'--config "{user_settings_path()}"' in (await clinic.run("--offline")).output


async def test_the_embedded_model_without_its_extra(clinic, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    clinic.configure({"type": "local"})
    assert "[local]" in (await clinic.online()).only("fault")


@pytest.mark.model
async def test_the_embedded_model_is_not_started(clinic):
    clinic.configure({"type": "local"})
    assert "Only `serve` starts it" in (await clinic.online()).output


async def test_a_plugins_provider_and_search_are_left_alone(clinic, provider, publish):
    def register(registry):
        registry.add_provider_type("mine", pytest.fail)
        registry.add_memory_backend("mine", pytest.fail)

    publish(register)
    clinic.configure({"type": "mine"}, memory={"backend": "mine"}, plugins={"mine": {}})
    report = await clinic.online()
    assert 'its type, "mine", comes from a plugin' in report.output
    assert (report.status, provider.requests) == (0, [])
