"""The gateways that are compared, each on loopback with its telemetry and remote look-ups off."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.speed.processes import Server, free_port, serving

KEY = "sk-benchmark"
NO_CUT = 100_000_000
"""A window that no history here fills, so that every system sends the provider the same bytes."""

_PYTHON_PEERS = {"py": ["litellm[proxy]", "cliffcompaction"], "vr": ["vllm-router"]}
# Portkey has no option for its address.
_LOOPBACK_ONLY = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, host, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest);
};
"""


@dataclass(frozen=True)
class System:
    name: str
    folder: Path
    command: Callable[[int], Sequence[object]]
    variables: Mapping[str, object] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    translates: bool = False

    def running(self) -> AbstractAsyncContextManager[Server]:
        return serving(self.command, self.folder, self.variables)


def relay(provider: str, folder: Path) -> System:
    return System(
        "Bare relay", folder, lambda port: [sys.executable, "-m", "benchmarks.speed.relay", port, provider]
    )


def clawgate(
    provider: str, folder: Path, vocabulary: Path, storage: str | None, window: int = NO_CUT, **gateway: int
) -> System:
    folder.mkdir(exist_ok=True)
    settings = {
        "gateway": {"globalLaneConcurrency": 256, **gateway},
        "providers": {
            "default": {"baseUrl": provider, "apiKey": KEY, "modelId": "bench", "contextWindow": window}
        },
        "tokens": {"download": False},
        **({"storage": {"url": storage}} if storage else {}),
    }
    (folder / "openclaw.json").write_text(json.dumps(settings))
    return System(
        "Clawgate",
        folder,
        lambda port: [sys.executable, "-m", "gateway", "serve", "--port", port],
        {"TIKTOKEN_CACHE_DIR": vocabulary},
        translates=True,
    )


def install_peers(home: Path) -> None:
    for name, packages in _PYTHON_PEERS.items():
        if not (home / name).exists():
            subprocess.run([sys.executable, "-m", "venv", home / name], check=True)
            subprocess.run([home / name / "bin/pip", "install", "--quiet", *packages], check=True)
    if not (home / "node_modules").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", home, "@portkey-ai/gateway"], check=True)


def peers(provider: str, folder: Path, home: Path) -> list[System]:
    model = {"model": "hosted_vllm/bench", "api_base": f"{provider}/v1", "api_key": KEY}
    litellm = {
        "model_list": [{"model_name": "bench", "litellm_params": model}],
        "general_settings": {"master_key": KEY},
    }
    (folder / "litellm.yaml").write_text(json.dumps(litellm))
    (folder / "loopback.cjs").write_text(_LOOPBACK_ONLY)
    portkey = home / "node_modules/@portkey-ai/gateway/build/start-server.js"

    def program(path: str, *arguments: object) -> Callable[[int], Sequence[object]]:
        return lambda port: [home / path, *arguments, "--host", "127.0.0.1", "--port", port]

    metrics = ("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--log-level", "error")
    upstreams = ("--openai-upstream", provider, "--anthropic-upstream", provider)
    return [
        System("vllm-router", folder, program("vr/bin/vllm-router", "--worker-urls", provider, *metrics)),
        System(
            "CliffCompaction", folder, program("py/bin/cliff", "serve", "--threshold", NO_CUT, *upstreams)
        ),
        System(
            "Portkey",
            folder,
            lambda port: [
                shutil.which("node"),
                "-r",
                "./loopback.cjs",
                portkey,
                f"--port={port}",
                "--headless",
            ],
            headers={"x-portkey-provider": "openai", "x-portkey-custom-host": f"{provider}/v1"},
        ),
        System(
            "LiteLLM",
            folder,
            program("py/bin/litellm", "--config", "litellm.yaml", "--telemetry", "False"),
            {
                "LITELLM_LOCAL_MODEL_COST_MAP": True,
                "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": True,
                "LITELLM_LOG": "ERROR",
            },
            translates=True,
        ),
    ]
