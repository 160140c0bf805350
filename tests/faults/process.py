"""A gateway in a process of its own, which a test may kill or starve of disk."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.gateway import Gateway, until
from tests.support.process import environment

# Imports take most of a start, so they are done once, and each line of input forks a gateway.
_PARENT = """
import os, sys, gateway.app, gateway.cli.serve
for _ in sys.stdin:
    if os.fork():
        print("Ended with", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    else:
        print("Started as", os.getpid(), flush=True)
        gateway.cli.main(["serve", "--port", "0"])
"""


@dataclass
class Process:
    """Each run is on the same folder, and ends in a SIGKILL. `log` holds what all of them printed."""

    home: Path
    key: str
    parent: asyncio.subprocess.Process
    pid: int | None = None
    log: str = ""

    @asynccontextmanager
    async def running(self):
        since = len(self.log)
        self.parent.stdin.write(b"\n")
        self.pid = int(await self._printed(r"Started as (\d+)", since))
        try:
            url = await self._printed(r"listening on (\S+)\. ", since)
            async with httpx.AsyncClient(
                base_url=url, headers={"x-api-key": self.key}, timeout=100, trust_env=False, verify=False
            ) as http:
                yield Gateway(url, self.key, self.home / "sessions", http)
        finally:
            self.kill()
        assert int(await self._printed(r"Ended with (\S+)", since)) == -signal.SIGKILL, self.log[since:]

    def kill(self):
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.pid = None

    async def follow(self):
        async for line in self.parent.stdout:
            self.log += line.decode()

    async def _printed(self, pattern, since):
        found = await until(lambda: re.search(f"{pattern}|Ended|Traceback", self.log[since:]), 100)
        assert found[1], self.log[since:]
        return found[1]


def write_settings(home, provider):
    default = {"baseUrl": provider.url, "apiKey": provider.key, "modelId": "test-model", "retries": 0}
    providers = {"default": default | {"contextWindow": provider.window}}
    (home / "openclaw.json").write_text(json.dumps({"gateway": {"debounceMs": 0}, "providers": providers}))


@asynccontextmanager
async def killable(home, provider, *wrapper):
    """`wrapper` is a command that ends by executing its arguments."""
    write_settings(home, provider)
    parent = await asyncio.create_subprocess_exec(
        *(*wrapper, sys.executable, "-c", _PARENT),
        cwd=home,
        env=environment(home),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    process = Process(home, provider.key, parent)
    following = asyncio.create_task(process.follow())
    try:
        yield process
    finally:
        parent.stdin.close()
        await asyncio.gather(following, parent.wait())
    assert "Traceback" not in process.log
