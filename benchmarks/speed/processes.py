"""Starting a server on loopback, and reading its CPU time and memory from Linux."""

import asyncio
import ctypes
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

_START_SECONDS = 180


@dataclass(frozen=True)
class Server:
    """`startup` is the time from launch until it answered a request."""

    url: str
    pid: int
    startup: float

    def cpu(self) -> float:
        """Seconds, over all of its threads and in the kernel too. /proc counts only in steps of 10 ms."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        return time.clock_gettime(clock.value)

    def peak_megabytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@asynccontextmanager
async def serving(
    command: Callable[[int], Sequence[object]], folder: Path, variables: Mapping[str, object]
) -> AsyncIterator[Server]:
    """`command` is given the port. The process sees no other environment than `variables`."""
    port, log, began = free_port(), folder / "log", time.monotonic()
    environment = {"HOME": folder, "PYTHONPATH": ROOT, "PATH": os.defpath, **variables}
    with log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            *map(str, command(port)),
            cwd=folder,
            env={name: str(value) for name, value in environment.items()},
            stdout=output,
            stderr=output,
        )
    try:
        async with asyncio.timeout(_START_SECONDS):
            while not await _answers(port):
                if process.returncode is not None:
                    raise RuntimeError(f"{command(port)[0]} did not start:\n{log.read_text()}")
                await asyncio.sleep(0.02)
        yield Server(f"http://127.0.0.1:{port}", process.pid, time.monotonic() - began)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _answers(port: int) -> bool:
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        line = await reader.readline()
    except OSError:
        return False
    writer.close()
    return bool(line)
