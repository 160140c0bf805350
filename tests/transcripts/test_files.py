import json
import stat

import pytest

from gateway.conversation.errors import SetupError
from tests.support.talk import assistant, echo, texts, user


@pytest.fixture
async def path(start, provider):
    """The transcript of two turns in session `k`."""
    provider.script = echo
    async with start() as gw:
        await gw.say("一", key="k")
        await gw.say("two", key="k")
    [transcript] = gw.folder.glob("*.jsonl")
    return transcript


async def next_view(start, provider):
    async with start() as gw:
        await gw.say("three", key="k")
    return texts(provider.turns[-1])


async def test_a_transcript_is_private_readable_and_only_grows(path, start, provider):
    before = path.read_bytes()
    await next_view(start, provider)
    header, *entries = map(json.loads, path.read_bytes().splitlines())

    assert path.read_bytes().startswith(before)
    assert "一".encode() in before
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (header["type"], header["version"], header["id"], header["sessionKey"]) == (
        "session",
        1,
        path.stem,
        "k",
    )
    assert [entry["parentId"] for entry in entries] == [None, *(entry["id"] for entry in entries[:-1])]
    assert all(entry["timestamp"].endswith("Z") for entry in entries)


async def test_a_torn_last_line_is_set_aside(path, start, provider):
    path.write_bytes(path.read_bytes() + b'{"type":"message","id":"ab')

    assert await next_view(start, provider) == ["一", "echo: 一", "two", "echo: two", "three"]
    assert path.with_suffix(".jsonl.torn").read_bytes() == b'{"type":"message","id":"ab\n'


async def test_a_damaged_line_is_reported_and_costs_only_itself(path, start, provider, caplog):
    lines = path.read_bytes().splitlines(keepends=True)
    lines[2] = b"\xff\x00 garbage\n"
    path.write_bytes(b"".join(lines))

    assert await next_view(start, provider) == ["一", "two", "echo: two", "three"]
    assert "Skipped line 3" in caplog.text


@pytest.mark.parametrize("damage", [None, b"not a database" * 1000])
async def test_indexes_are_rebuilt_from_the_transcripts(path, start, provider, damage):
    async with start() as gw:
        plain = await gw.chat("plain")
    for index in (*gw.folder.glob(".index*"), gw.folder / "sessions.json"):
        index.write_bytes(damage) if damage else index.unlink()

    assert len(await next_view(start, provider)) == 5
    async with start() as gw:
        again = await gw.chat([user("plain"), assistant("echo: plain"), user("more")])
    assert again.headers["x-session-id"] == plain.headers["x-session-id"]
    assert list(json.loads((gw.folder / "sessions.json").read_text())) == ["k"]


async def test_a_second_gateway_is_kept_out_of_the_folder(gw, start):
    with pytest.raises(SetupError, match="Another gateway is using"):
        async with start():
            pass


async def test_a_transcript_from_a_later_release_is_not_misread(path, start):
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":99'))

    with pytest.raises(SetupError, match="upgrade Clawgate"):
        async with start():
            pass
