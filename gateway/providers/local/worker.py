"""The child process: fetches the model, serves it on loopback, and exits when its input closes."""

import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import httpx
import msgspec

from gateway.conversation.errors import SetupError
from gateway.providers.local.fetch import fetch
from gateway.providers.local.job import Failed, Job, Ready

# One for a turn and one for housekeeping, so that a summary does not hold up a reply.
_SLOTS = 2
_PROMPT_CACHE_MIB = 512
_ERRORS_ONLY = 1


def main() -> None:
    # Native code may print, so the answer gets the pipe to itself.
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    answer: Ready | Failed
    try:
        server = _load(_llama(), fetch(job.model), job)
        answer = Ready(server.listening_address, _window(server.listening_address, job.key))
    except SetupError as error:
        answer = Failed(str(error))
    answers.write(msgspec.json.encode(answer) + b"\n")
    watcher.join()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _llama() -> ModuleType:
    # By default OpenMP's threads spin as they wait, and then one busy core slows a reply many times over.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        return import_module("xllamacpp")
    except ImportError as error:
        raise SetupError(
            f"llama.cpp cannot start: {error}. On Linux it needs OpenMP: install libgomp1 or libgomp."
        ) from None


def _load(llama: ModuleType, path: Path, job: Job) -> Any:
    params = llama.CommonParams()
    params.model.path = str(path)
    params.model_alias = {job.model}
    params.n_parallel = _SLOTS
    params.n_ctx = job.window * _SLOTS
    params.n_predict = job.max_output
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.verbosity = _ERRORS_ONLY
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [job.key]
    params.cors_origins = "http://127.0.0.1"
    params.ui = params.endpoint_slots = False
    try:
        return llama.Server(params)
    except RuntimeError:
        raise SetupError(
            f"llama.cpp cannot load {path}; its reason is above. The file may be damaged, not GGUF, or too "
            "large for this machine: fetch it again, choose another, or lower contextWindow."
        ) from None


def _window(url: str, key: str) -> int:
    """What a slot really holds, which is never more than the model was trained on."""
    reply = httpx.get(f"{url}/props", headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=60)
    return int(reply.json()["default_generation_settings"]["n_ctx"])


if __name__ == "__main__":
    main()
