import asyncio
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.settings import load_settings, user_settings_path
from tests.support.home import move_home
from tests.support.process import free_port
from tests.support.provider import ScriptedProvider

URL = "http://127.0.0.1:9/v1"
FLAGS = ("--base-url", URL, "--model", "m", "--no-probe")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    move_home(monkeypatch, tmp_path)


def init(*arguments, typed=None):
    return CliRunner().invoke(main, ["init", *arguments], input=typed, catch_exceptions=False)


def written():
    return load_settings().providers["default"]


def test_flags_write_a_private_file_that_serve_finds():
    assert init(*FLAGS, "--api-key", "sk-1").output.endswith("clawgate serve\n")
    assert (written().base_url, written().model_id) == (URL, "m")
    assert written().api_key.get_secret_value() == "sk-1"
    assert stat.S_IMODE(user_settings_path().stat().st_mode) == 0o600
    assert load_settings().transcript.dir == user_settings_path().parent / "sessions"


def test_it_asks_for_what_is_missing_and_does_not_echo_the_key():
    result = init("--no-probe", typed=f"{URL}\nanthropic\nsk-typed\nm\n9000\n")
    assert (written().type, written().context_window) == ("anthropic", 9000)
    assert written().api_key.get_secret_value() == "sk-typed"
    assert "sk-typed" not in result.output


def test_the_key_may_be_left_out():
    init("--no-probe", typed=f"{URL}\n\n\nm\n\n")
    assert written().api_key is None


def test_a_key_in_a_variable_stays_out_of_the_file(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-1")
    init(*FLAGS, "--api-key-env", "MY_KEY")
    assert "sk-1" not in user_settings_path().read_text()
    assert written().api_key.get_secret_value() == "sk-1"


def test_only_force_replaces_a_file():
    init(*FLAGS)
    user_settings_path().chmod(0o644)
    refused = init(*FLAGS, "--model", "other")
    assert (refused.exit_code, written().model_id) == (1, "m")
    assert "--force" in refused.output
    init(*FLAGS, "--model", "other", "--force")
    assert written().model_id == "other"
    assert stat.S_IMODE(user_settings_path().stat().st_mode) == 0o600


def test_a_wrong_value_writes_nothing():
    result = init(*FLAGS, "--base-url", "localhost:11434")
    assert "baseUrl: should be an http" in result.output
    assert not user_settings_path().exists()


def test_the_next_step_names_the_file_when_another_would_be_found_first():
    Path("openclaw.json").write_text("{}")
    assert f'--config "{user_settings_path()}"' in init(*FLAGS).output


async def test_the_providers_other_dialects_are_recorded():
    async with ScriptedProvider(dialects=("chat", "messages")) as provider:
        flags = ("--base-url", provider.url, "--model", "test-model", "--api-key", provider.key)
        await asyncio.to_thread(init, *flags)
    assert set(written().dialects) - {"chat"} == {"messages"}


def test_a_provider_that_is_down_gets_a_warning_and_a_file():
    result = init("--base-url", f"http://127.0.0.1:{free_port()}", "--model", "m")
    assert "Warning" in result.output
    assert written().model_id == "m"
