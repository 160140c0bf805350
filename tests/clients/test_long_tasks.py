"""Each real client works for longer than the window lasts, on each type of provider."""

import json
from collections import Counter
from functools import partial
from itertools import pairwise

import pytest

from tests.support.clients import Claude, Codex, finished, work
from tests.support.gateway import running_gateway

pytestmark = pytest.mark.clients

AGENTS = {
    "claude": Claude,
    "codex-default": Codex,
    "codex-gpt-5.5": partial(Codex, model="gpt-5.5"),
    "codex-unknown-model": partial(Codex, model="house-model"),
}
RULE = "Every part ends with a newline."
TASK = "Write the twenty parts. 不要改 README。"


@pytest.mark.parametrize("kind", ["openai-compatible", "anthropic", "openai-responses"])
@pytest.mark.parametrize("name", AGENTS)
async def test_sixty_steps_then_a_restart_and_six_more(name, kind, desk, model, strict, tmp_path):
    agent = AGENTS[name](desk)
    (desk.project / agent.rules).write_text(RULE)
    for prompt, files in ((TASK, range(20)), ("Add two more.", range(20, 22))):
        async with running_gateway(tmp_path, strict, providers={"default": {"type": kind}}) as gateway:
            model.calls = work(agent, files)
            assert await agent.ask(gateway, prompt) == "done"
        assert finished(desk, files)
        assert RULE in strict.turns[-1].text
        assert TASK in strict.turns[-1].text

    # A retry, or a compaction of the client's own, would be one request more.
    assert len(strict.turns) == 61 + 7
    assert len(gateway.transcripts()) == 1
    assert gateway.entries("error") == []
    cuts = gateway.entries("compaction")
    assert len(cuts) >= 3
    assert sum(not new.text.startswith(old.text) for old, new in pairwise(strict.turns)) <= len(cuts)

    messages = gateway.entries("message")
    assert max(Counter(entry["parentId"] for entry in messages).values()) == 1
    recorded = json.dumps([entry["message"] for entry in messages], ensure_ascii=False)
    assert (recorded.count(TASK), recorded.count('"Next."')) == (1, 66)
    # Each file's text is in one call and in one result.
    assert {recorded.count(f"Line 49 of part {number} ") for number in range(22)} == {2}
