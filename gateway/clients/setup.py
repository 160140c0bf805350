"""The settings that point each client at a gateway."""

import json
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

TOKEN_VARIABLE = "CLAWGATE_TOKEN"
TOKEN_HEADER = "X-Gateway-Token"

ANY_TOKEN = "clawgate"
"""Clients insist on a credential even where the gateway needs none."""

_PLACEHOLDER = "YOUR_GATEWAY_TOKEN"


@dataclass(frozen=True)
class Address:
    url: str
    token: str | None = field(default=None, repr=False)
    forwards: bool = False
    """The client keeps its own login, and the token travels in `TOKEN_HEADER`."""
    model: str = "default"


@dataclass(frozen=True)
class Recipe:
    """`settings` hold no secret. `token` begins a sentence that ends with where to find one."""

    title: str
    settings: str
    advice: str
    token: str = f"Replace {_PLACEHOLDER} with"


def recipes(address: Address) -> dict[str, Recipe]:
    address = replace(address, token=_PLACEHOLDER)
    return {
        "claude": Recipe("Claude Code", _claude(address), "Merge this into ~/.claude/settings.json."),
        "codex": Recipe(
            "Codex",
            _codex(address),
            "Merge this into ~/.codex/config.toml. The first two lines go above any [table].",
            f"Set the variable {TOKEN_VARIABLE} to",
        ),
        "cc-switch": Recipe("CC Switch", _cc_switch(address), "Add a custom provider with these values."),
        "cline": Recipe("Cline", _cline(address), "Enter these in Cline's API configuration."),
        "openai": Recipe(
            "OpenAI SDKs",
            _openai(address),
            "The OpenAI SDKs, and most tools built on them, read these variables.",
        ),
    }


def claude_variables(address: Address) -> dict[str, str]:
    if not address.forwards:
        login = {"ANTHROPIC_AUTH_TOKEN": address.token or ANY_TOKEN, "ANTHROPIC_API_KEY": ""}
    else:
        login = {"ANTHROPIC_CUSTOM_HEADERS": f"{TOKEN_HEADER}: {address.token}"} if address.token else {}
    return {
        "ANTHROPIC_BASE_URL": address.url,
        **login,
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
    }


def codex_provider(address: Address) -> dict[str, Any]:
    forwarding = {"requires_openai_auth": True, "env_http_headers": {TOKEN_HEADER: TOKEN_VARIABLE}}
    login = forwarding if address.forwards else {"env_key": TOKEN_VARIABLE}
    return {"name": "Clawgate", "base_url": f"{address.url}/v1", "wire_api": "responses", **login}


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _claude(address: Address) -> str:
    return json.dumps({"env": claude_variables(address)}, indent=2)


def _codex(address: Address) -> str:
    head = [
        'model_provider = "clawgate"',
        "tools.update_plan.enabled = true",
        "",
        "[model_providers.clawgate]",
    ]
    return "\n".join([*head, *(f"{key} = {toml(value)}" for key, value in codex_provider(address).items())])


def _cc_switch(address: Address) -> str:
    fields = {"baseUrl": address.url, "apiKey": address.token, "defaultModel": address.model}
    return json.dumps({"provider": "Clawgate", **fields}, indent=2)


def _cline(address: Address) -> str:
    fields = {
        "API Provider": "OpenAI Compatible",
        "Base URL": f"{address.url}/v1",
        "API Key": address.token,
        "Model ID": address.model,
    }
    return "\n".join(f"{label + ':':14}{value}" for label, value in fields.items())


def _openai(address: Address) -> str:
    return f"export OPENAI_BASE_URL={shlex.quote(f'{address.url}/v1')}\nexport OPENAI_API_KEY={address.token}"
