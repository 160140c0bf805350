"""Settings and policy files as people really save them."""

from pathlib import Path

import pytest

from gateway.settings import load_settings
from gateway.settings.errors import SettingsError
from tests.support.home import move_home

FILES = {
    "openclaw.json": """{
  "providers": {"default": {"baseUrl": "http://127.0.0.1:1/v1", "modelId": "通义"}},
  "compaction": {"policy": "policy.json"}
}
""",
    "policy.json": '{\n  "rollback": {"keep_versions": 7}\n}\n',
}
HABITS = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "comments": lambda text: text.replace("{\n", "{ // 说明\n /* more */\n"),
    "trailing commas": lambda text: text.replace("\n}", ",\n}"),
    "spaces around keys": lambda text: text.replace('":', '" \t:'),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\xa0"),
    "no last newline": str.rstrip,
}
MISTAKES = {
    "UTF-16": (lambda text: text.encode("utf-16"), "Save it as UTF-8"),
    "curly quotes": (lambda text: text.replace('"', "”").encode(), "line 2"),
    "a comment with #": (lambda text: f"# Mine\n{text}".encode(), "line 1"),
    "a space in a key": (lambda text: text.replace('":', ' ":', 1).encode(), "Did you mean"),
    "cut short": (lambda text: text.rstrip()[:-1].encode(), "end of input"),
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    move_home(monkeypatch, tmp_path)
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())


@pytest.mark.parametrize("habit", HABITS)
def test_an_editors_habit_changes_nothing(habit):
    clean = load_settings(None)
    for name, text in FILES.items():
        Path(name).write_bytes(HABITS[habit](text).encode())

    assert load_settings(None) == clean
    assert clean.compaction.policy.rollback.keep_versions == 7


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_file(name, mistake):
    save, cause = MISTAKES[mistake]
    Path(name).write_bytes(save(FILES[name]))

    with pytest.raises(SettingsError, match=cause) as raised:
        load_settings(None)
    assert name in str(raised.value)
