import json
import logging
import re
import shutil

import pytest

from gateway.cli.logs import FORMATS
from tests.support.process import CLAWGATE, ROOT, answer, say, serving
from tests.support.provider import Answer, Failure, ScriptedProvider

KEY = "sk-of-the-provider"
FORGED = 'x\n2030-01-01 00:00:00 INFO    forged\r\x1b[2J\u2028\x85"}\n{'


def script(received):
    complaint = f"Cannot take {received.last_user_text} with {KEY}\n{FORGED}"
    if "refuse" in received.last_user_text:
        return Failure(400, complaint)
    return Answer(
        "private reply", error=Failure(500, complaint) if "break" in received.last_user_text else None
    )


async def log_of(folder, *options):
    shutil.copy(ROOT / "openclaw.json", folder)
    async with ScriptedProvider(script, key=KEY, models=("test-model", FORGED)) as provider:
        variables = {
            "PROVIDER_BASE_URL": provider.url,
            "PROVIDER_API_KEY": KEY,
            "PROVIDER_MODEL": "test-model",
            "CLAWGATE_GATEWAY__DEBOUNCE_MS": "0",
            "CLAWGATE_PROVIDERS__DEFAULT__RETRIES": "1",
        }
        async with serving(CLAWGATE, "serve", *options, cwd=folder, **variables) as http:
            answer(await say(http, "private words", KEY, sessionKey=FORGED + KEY, model=FORGED))
            for words in ("private: refuse", "private: break"):
                refused = await say(http, words, KEY, sessionKey="k")
                assert words in refused.text
    return (folder / "log").read_bytes().decode()


async def test_the_text_log_has_a_line_a_turn_and_no_content_secret_or_forgery(tmp_path):
    log = await log_of(tmp_path)
    assert "private" not in log
    assert KEY not in log
    assert all(line.isprintable() and re.match(r"20\d\d-", line) for line in log.split("\n")[:-1])
    assert not re.search("^2030", log, re.M)
    assert len(re.findall(r" INFO .* (answered by|failed after) ", log)) == 3
    assert re.search(r"'k': Provider \"default\" at \S+ answered 400\. Correct the request\.", log)


async def test_the_json_log_has_each_turns_figures_and_no_content_secret_or_forgery(tmp_path):
    log = await log_of(tmp_path, "--log-format", "json")
    assert "private" not in log
    assert KEY not in log
    lines = [json.loads(line) for line in log.splitlines()]
    assert all({"time", "level", "logger", "message"} <= set(line) for line in lines)
    turns = [line["event"] for line in lines if "event" in line]
    assert [turn["fault"] for turn in turns] == [None, "bad_request", "provider"]
    assert turns[0]["sessionKey"] == FORGED + "[hidden]"
    assert turns[0]["usage"]["input"] > 0


async def test_verbose_adds_the_providers_words_but_not_the_key(tmp_path):
    log = await log_of(tmp_path, "--verbose")
    assert "Cannot take private: refuse" in log
    assert KEY not in log


def formatted(form, message, *arguments, error=None, verbose=False):
    details = (type(error), error, error.__traceback__) if error else None
    record = logging.LogRecord("gateway", logging.ERROR, "", 0, message, arguments, details)
    return FORMATS[form](["secret\\with'signs"], verbose).format(record)


@pytest.mark.parametrize("form", FORMATS)
def test_a_traceback_has_its_message_only_when_verbose(form):
    with pytest.raises(ValueError, match="777") as caught:
        int(f"{7 * 111}x")
    quiet, loud = (formatted(form, "Failed.", error=caught.value, verbose=each) for each in (False, True))
    assert "test_logs.py" in quiet
    assert "ValueError" in quiet
    assert ("777x" in quiet, "777x" in loud) == (False, True)
    assert all(line.startswith("    ") for line in loud.split("\n")[1:])


@pytest.mark.parametrize("form", FORMATS)
def test_what_a_caller_names_is_bounded_and_cannot_respell_a_secret(form):
    line = formatted(form, "%r %s", "secret\\with'signs", "\ud800" + "m" * 100_000)
    assert "signs" not in line
    assert len(line.encode()) < 2200
