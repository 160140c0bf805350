import asyncio
import os
import re

import pytest

BOM = b"\xef\xbb\xbf"


async def test_a_written_file_reads_back_as_it_is(bench):
    text = "第一行\n\tsecond \u2028 line\nno line end"
    await bench.ok("write", path="new folder/名字.txt", content=text)
    assert (bench.root / "new folder/名字.txt").read_bytes() == text.encode()
    assert await bench.ok("read", path="new folder/名字.txt") == text
    assert await bench.ok("list", path="new folder") == "名字.txt"
    assert "new folder/" in (await bench.ok("list")).split("\n")


async def test_following_the_offsets_reads_a_long_file_whole(bench_with):
    text = "".join(f"line {number}\n" for number in range(1, 1001))
    async with bench_with(maxOutputChars=2000) as bench:
        bench.put("long.txt", text)
        pages = [await bench.ok("read", path="long.txt")]
        while more := re.search(r"offset (\d+)\.\]$", pages[-1]):
            pages.append(await bench.ok("read", path="long.txt", offset=int(more[1])))
        assert len(pages) > 4
        assert "".join(page.partition("[")[0] for page in pages) == text
        assert (await bench.ok("read", path="long.txt", offset=7, limit=2)).startswith("line 7\nline 8\n[")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc\n", b"a\nx\ny\nz\n"),
        (b"a\r\nb\r\nc\r\n", b"a\r\nx\r\ny\r\nz\r\n"),
        (BOM + b"b\r\nc", BOM + b"x\r\ny\r\nz"),
        (b"a\na\na\nb\r\nc\n", b"a\na\na\nx\r\ny\r\nz\n"),
        (b"caf\xe9\nb\nc\n", b"caf\xe9\nx\ny\nz\n"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
async def test_an_edit_keeps_line_endings_bom_and_foreign_bytes(bench, before, after, end):
    path = bench.put("f.txt", before)
    await bench.ok("edit", path="f.txt", old_string=f"b{end}c", new_string=f"x{end}y{end}z")
    assert path.read_bytes() == after


async def test_lines_added_within_a_line_end_like_the_rest_of_the_file(bench):
    path = bench.put("f.txt", BOM + b"a\r\nb\r\n")
    await bench.ok("edit", path="f.txt", old_string="a", new_string="a\n\\1 \\n")
    assert path.read_bytes() == BOM + b"a\r\n\\1 \\n\r\nb\r\n"
    assert (await bench.ok("read", path="f.txt")).startswith("a")


async def test_an_edit_must_name_one_place_or_all(bench):
    path = bench.put("run.sh", "x.y x.y xzy")
    path.chmod(0o750)
    assert "2 times" in await bench.error("edit", path="run.sh", old_string="x.y", new_string="z")
    assert "not in run.sh" in await bench.error("edit", path="run.sh", old_string="q", new_string="z")
    assert "empty" in await bench.error("edit", path="run.sh", old_string="", new_string="z")
    assert path.read_text() == "x.y x.y xzy"
    await bench.ok("edit", path="run.sh", old_string="x.y", new_string="z", replace_all=True)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("z z xzy", 0o750)


async def test_edits_from_several_sessions_all_count(bench):
    path = bench.put("f.txt", "".join(f"<{n}>" for n in range(20)))
    await asyncio.gather(
        *(bench.ok("edit", path="f.txt", old_string=f"<{n}>", new_string="+") for n in range(20))
    )
    assert path.read_text() == "+" * 20


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("read", {"path": "missing"}, "does not exist"),
        ("read", {"path": "."}, "not a file"),
        ("read", {"path": "pipe"}, "not a file"),
        ("read", {"path": "loop"}, "loop"),
        ("read", {"path": "image"}, "binary"),
        ("read", {"path": "f.txt", "offset": 5}, "ends at line 1"),
        ("read", {"path": "f.txt", "offset": 0}, "starts at 1"),
        ("read", {"path": "x" * 5000}, "too long"),
        ("write", {"path": "", "content": ""}, "folder"),
        ("write", {"path": "docs/", "content": ""}, "folder"),
        ("write", {"path": "f.txt/below", "content": ""}, "f.txt"),
        ("list", {"path": "f.txt"}, "Not a directory"),
        ("grep", {"pattern": "x", "path": "missing"}, "does not exist"),
        ("grep", {"pattern": "f(x"}, "not a regular expression"),
    ],
)
async def test_a_call_that_cannot_work_says_why(bench, caplog, tool, arguments, cause):
    bench.put("f.txt", "one line")
    bench.put("image", b"\x89PNG\0")
    os.mkfifo(bench.root / "pipe")
    (bench.root / "loop").symlink_to("loop")
    assert cause in await bench.error(tool, **arguments)
    assert not caplog.records


async def test_grep_names_file_and_line(bench):
    bench.put("src/a.py", BOM + "import 库\r\nx = 1\r\n".encode())
    bench.put("src/deep/b.py", "\nimport os")
    bench.put("c.md", "import duty")
    bench.put("image", b"import\0")
    bench.put(".git/config", "import")
    os.mkfifo(bench.root / "pipe")
    code = "src/a.py:1:import 库\nsrc/deep/b.py:2:import os"
    assert await bench.ok("grep", pattern=r"^import \w+$") == f"c.md:1:import duty\n{code}"
    for narrowing in ({"glob": "*.py"}, {"glob": "src/**/*.py"}, {"path": "src"}):
        assert await bench.ok("grep", pattern="import", **narrowing) == code
    assert await bench.ok("grep", pattern="absent", path="c.md") == "No line matches."


async def test_grep_shows_the_match_in_a_long_line_and_says_when_there_is_more(bench):
    bench.put("min.js", "a" * 9000 + "needle" + "b" * 9000 + "\nhay" * 500)
    found = await bench.ok("grep", pattern="needle")
    assert "aneedleb" in found
    assert len(found) < 300
    assert "More lines match" in await bench.ok("grep", pattern="hay")


async def test_a_pathological_pattern_is_stopped_and_the_workspace_is_free_again(bench_with):
    async with bench_with(maxCallMs=1500) as bench:
        bench.put("f.txt", "a" * 64 + "!")
        assert "timed out" in await bench.error("grep", pattern="(a+)+$")
        assert await bench.ok("read", path="f.txt")
