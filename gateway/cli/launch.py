"""What points Claude Code and Codex at the gateway, over whatever the user's own files say.

No secret goes into an argument, where other users of the machine could read it.
"""

import json
import os
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from gateway.cli.background import state_path
from gateway.cli.endpoint import Endpoint
from gateway.clients.setup import claude_variables, codex_provider, toml
from gateway.conversation.errors import SetupError

_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")


def claude_arguments(endpoint: Endpoint, arguments: Sequence[str]) -> list[str]:
    """Settings files beat the environment, and `--settings` beats them. Only the last one counts."""
    settings, others = _take_settings(arguments)
    no_cloud = {f"CLAUDE_CODE_USE_{cloud}": "" for cloud in _CLOUDS}
    settings["env"] = {**settings.get("env", {}), **no_cloud, **claude_variables(endpoint)}
    if not endpoint.forwards:
        settings["apiKeyHelper"] = ""
    return ["--settings", str(_private_file(json.dumps(settings).encode())), *others]


def codex_arguments(endpoint: Endpoint, arguments: Sequence[str]) -> list[str]:
    providers = {name: {"wire_api": "responses"} for name in _chat_providers()}
    overrides = {
        "model_providers": providers | {"clawgate": codex_provider(endpoint)},
        "model_provider": "clawgate",
        "tools.update_plan.enabled": True,
    }
    return [*(f"--config={key}={toml(value)}" for key, value in overrides.items()), *arguments]


def _take_settings(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    given, others, rest = "{}", [], iter(arguments)
    for argument in rest:
        if argument == "--":
            others += [argument, *rest]
        elif argument.partition("=")[0] == "--settings":
            given = argument.partition("=")[2] or next(rest, "")
        else:
            others.append(argument)
    try:
        settings = json.loads(given if given.lstrip().startswith("{") else Path(given).read_bytes())
    except (OSError, ValueError) as error:
        raise SetupError(
            f"Cannot read --settings: {error}. Give it a JSON object or a file of one."
        ) from None
    if not (isinstance(settings, dict) and isinstance(settings.get("env", {}), dict)):
        raise SetupError("--settings must be a JSON object, and so must its `env`.")
    return settings, others


def _private_file(content: bytes) -> Path:
    """Named for its content, as a client that is already running may read its file again."""
    path = state_path(f"claude-{xxh3_64_hexdigest(content)}.json")
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    return Path(file.name).replace(path)


def _chat_providers() -> list[str]:
    """Codex refuses to start while any provider, even an unused one, has `wire_api = "chat"`."""
    path = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex") / "config.toml"
    try:
        providers = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("model_providers", {})
        return [name for name, provider in providers.items() if provider.get("wire_api") == "chat"]
    except (OSError, ValueError, AttributeError):
        # The file is missing, or Codex will say what is wrong with it.
        return []
