"""A gateway in a process of its own, which a test may kill or starve of disk."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager, suppress

import httpx

from tests.support.gateway import Gateway, until
from tests.support.process import CLAWGATE, environment, free_port


class Process:
    """Each run is on the same folder, and ends in a SIGKILL. `log` holds what all of them printed."""

    def __init__(self, home, provider):
        self.home, self.log, self._key = home, "", provider.key
        default = {"baseUrl": provider.url, "apiKey": provider.key, "modelId": "test-model", "retries": 0}
        settings = {
            "gateway": {"debounceMs": 0},
            "providers": {"default": default | {"contextWindow": provider.window}},
        }
        (home / "openclaw.json").write_text(json.dumps(settings))

    @property
    def pid(self):
        return self._process.pid

    @asynccontextmanager
    async def running(self, *wrapper):
        """`wrapper` is a command that ends by executing its arguments."""
        port, before = free_port(), len(self.log)
        self._process = await asyncio.create_subprocess_exec(
            *(*wrapper, CLAWGATE, "serve", "--port", str(port)),
            cwd=self.home,
            env=environment(self.home),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        reading = asyncio.create_task(self._read())
        url, headers = f"http://127.0.0.1:{port}", {"x-api-key": self._key}
        try:
            await until(lambda: reading.done() or "is listening" in self.log[before:], 100)
            async with httpx.AsyncClient(
                base_url=url, headers=headers, timeout=100, trust_env=False, verify=False
            ) as http:
                assert not reading.done(), self.log[before:]
                yield Gateway(url, self._key, self.home / "sessions", http)
        finally:
            await self.kill()
            await reading
        assert self._process.returncode == -signal.SIGKILL, self.log[before:]

    async def kill(self):
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()

    async def _read(self):
        async for line in self._process.stdout:
            self.log += line.decode()
