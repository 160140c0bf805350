import shutil
import subprocess
import sys

import pytest

from tests.support.process import ROOT, answer, say, serving
from tests.support.provider import ScriptedProvider

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the files that git does not ignore here, as they are now."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture
def venv(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv/bin"


async def serves_a_turn(clawgate, folder):
    async with ScriptedProvider() as provider:
        settings = folder / "settings.json"
        flags = ("--base-url", provider.url, "--model", "test-model", "--api-key", provider.key)
        run(clawgate, "init", *flags, "--no-probe", "--config", settings, cwd=folder)
        async with serving(clawgate, "serve", "--config", settings, cwd=folder) as http:
            assert answer(await say(http, "hello", provider.key)) == "ok"


async def test_a_wheel_holds_the_whole_package_and_serves_a_turn(repository, venv, tmp_path):
    run(venv / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
    run(venv / "pip", "install", "--no-compile", *tmp_path.glob("clawgate-*.whl"))
    (installed,) = venv.parent.glob("lib/*/site-packages/gateway")
    assert files_in(installed) == files_in(repository / "gateway")
    await serves_a_turn(venv / "clawgate", tmp_path)


async def test_a_git_url_serves_a_turn(repository, venv, tmp_path):
    run(venv / "pip", "install", "--no-compile", f"git+{repository.as_uri()}")
    await serves_a_turn(venv / "clawgate", tmp_path)


async def test_the_run_script_serves_a_turn_from_a_fresh_clone(repository, tmp_path):
    clone = tmp_path / "a clone"
    run("git", "clone", repository, clone)
    await serves_a_turn(clone / "scripts/run", tmp_path)
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    assert not list(clone.glob(".tools/venv/lib/*/site-packages/xllamacpp"))


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
