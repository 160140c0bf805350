import shutil

import pytest

from tests.memory.desk import found

NOTES = ["Staging runs PostgreSQL.", "数据库在上海机房"]


def program(tmp_path, script):
    path = tmp_path / "qmd"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "npm install"),
        ("echo no such module >&2; exit 3", "no such module"),
        ("echo junk", "cannot be read"),
    ],
)
async def test_a_missing_or_broken_qmd_leaves_text_search_and_one_warning(
    opened, tmp_path, caplog, script, cause
):
    command = program(tmp_path, script) if script else str(tmp_path / "absent")
    async with opened(backend="qmd", qmdCommand=command) as desk:
        await desk.memory.of("default").save(NOTES)
        for _ in range(2):
            assert await found(desk.memory.of("default"), "staging") == NOTES[:1]
    [warning] = caplog.messages
    assert cause in warning


async def test_query_mode_embeds_and_qmd_gets_plain_words_and_no_keys(opened, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "leaked")
    command = program(tmp_path, f'echo "$@$OPENAI_API_KEY" >> "{tmp_path}/calls"; echo []')
    async with opened(backend="qmd", qmdCommand=command, qmdMode="query") as desk:
        await desk.memory.of("default").save(NOTES)
        await desk.memory.of("default").reindex()
        await desk.memory.of("default").search('lex: "a-b"\n--help')
    assert [
        call.removeprefix("--index clawgate ") for call in (tmp_path / "calls").read_text().splitlines()
    ] == [
        "update",
        "embed",
        "query --json -n 50 -- lex a-b help",
    ]


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("qmd"), reason="needs QMD: npm install -g @tobilu/qmd")
async def test_the_real_qmd_adds_what_it_finds(opened, tmp_path, monkeypatch, caplog):
    """QMD matches the beginning of a word, which the text index does not."""
    monkeypatch.setenv("HOME", str(tmp_path))
    async with opened(backend="qmd") as desk:
        notebook = desk.memory.of("default")
        await notebook.save(NOTES, project="/a")
        await desk.memory.of("ana").save(["Ana runs PostgreSQL too."])
        await desk.session("A talk about quokkas.")
        await notebook.reindex()
        [hit] = await notebook.search("postg")
        assert (hit.text, hit.line) == (NOTES[0], 3)
        assert await found(notebook, "postg", project="/b") == []
        assert await found(notebook, "quokka") == ["A talk about quokkas."]
    assert caplog.messages == []
