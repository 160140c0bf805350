"""The one gateway that `clawgate run` may leave running for a user.

It holds a lock for as long as it lives, so a process id left by a crash is never taken for it.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from gateway.cli import main
from gateway.conversation.errors import SetupError

_START_SECONDS = 120
_STOP_SECONDS = 90
_POLL_SECONDS = 0.05


def state_path(name: str) -> Path:
    folder = platformdirs.user_state_path("clawgate", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot create {folder}: {error.strerror}. Set XDG_STATE_HOME elsewhere.") from None
    return folder / name


def start(config: Path, is_up: Callable[[], bool]) -> bool:
    """Returns once `is_up`, saying whether it was this call that started the gateway."""
    try:
        with FileLock(state_path("start.lock"), timeout=_START_SECONDS):
            if is_up():
                return False
            if _is_running():
                raise SetupError(
                    "The gateway that `clawgate run` started earlier does not answer at the address in "
                    f"{config}. End it with `clawgate stop`, then try again."
                )
            _await_start(_spawn(config), is_up)
            return True
    except Timeout:
        raise SetupError(f"Another gateway is still starting. See {state_path('gateway.log')}.") from None


def stop() -> bool:
    """Returns once the gateway is gone, saying whether there was one."""
    try:
        with FileLock(state_path("start.lock"), timeout=_START_SECONDS):
            if not _is_running():
                return False
            with suppress(ProcessLookupError):
                os.kill(int(state_path("gateway.pid").read_text()), signal.SIGTERM)
            with FileLock(state_path("gateway.lock"), timeout=_STOP_SECONDS):
                return True
    except Timeout:
        raise SetupError(f"The gateway has not ended yet. See {state_path('gateway.log')}.") from None


def _is_running() -> bool:
    try:
        with FileLock(state_path("gateway.lock"), blocking=False):
            return False
    except Timeout:
        return True


def _spawn(config: Path) -> subprocess.Popen[bytes]:
    with state_path("gateway.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, "serve", "--config", config],
            cwd=config.parent,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _await_start(process: subprocess.Popen[bytes], is_up: Callable[[], bool]) -> None:
    log, deadline = state_path("gateway.log"), time.monotonic() + _START_SECONDS
    while not is_up():
        if process.poll() is not None:
            raise SetupError(f"The gateway did not start:\n{log.read_text(errors='replace').strip()}")
        if time.monotonic() > deadline:
            raise SetupError(f"The gateway is still starting. See {log}, and try again when it is ready.")
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    with FileLock(state_path("gateway.lock"), timeout=1):
        state_path("gateway.pid").write_text(str(os.getpid()))
        main(prog_name="clawgate")
