"""`clawgate connect`: print the settings that point a client at the gateway for good."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import click

from gateway.cli.endpoint import TOKEN_VARIABLE, Endpoint, find_endpoint, settings_option, url_option
from gateway.cli.launch import claude_variables, codex_provider, toml

_PLACEHOLDER = "YOUR_GATEWAY_TOKEN"


def _claude(endpoint: Endpoint) -> str:
    return json.dumps({"env": claude_variables(endpoint)}, indent=2)


def _codex(endpoint: Endpoint) -> str:
    head = [
        'model_provider = "clawgate"',
        "tools.update_plan.enabled = true",
        "",
        "[model_providers.clawgate]",
    ]
    return "\n".join([*head, *(f"{key} = {toml(value)}" for key, value in codex_provider(endpoint).items())])


def _cc_switch(endpoint: Endpoint) -> str:
    fields = {"baseUrl": endpoint.url, "apiKey": _PLACEHOLDER, "defaultModel": endpoint.model}
    return json.dumps({"provider": "Clawgate", **fields}, indent=2)


def _cline(endpoint: Endpoint) -> str:
    fields = {
        "API Provider": "OpenAI Compatible",
        "Base URL": f"{endpoint.url}/v1",
        "API Key": _PLACEHOLDER,
        "Model ID": endpoint.model,
    }
    return "\n".join(f"{label + ':':14}{value}" for label, value in fields.items())


def _openai(endpoint: Endpoint) -> str:
    return f"export OPENAI_BASE_URL={shlex.quote(f'{endpoint.url}/v1')}\nexport OPENAI_API_KEY={_PLACEHOLDER}"


_CLIENTS = {
    "claude": (_claude, "Merge this into ~/.claude/settings.json."),
    "codex": (_codex, "Merge this into ~/.codex/config.toml. The first two lines go above any [table]."),
    "cc-switch": (_cc_switch, "Add a custom provider with these values."),
    "cline": (_cline, "Enter these in Cline's API configuration."),
    "openai": (_openai, "The OpenAI SDKs, and most tools built on them, read these variables."),
}


@click.command()
@settings_option
@url_option
@click.argument("client", type=click.Choice(list(_CLIENTS)))
def connect(config: Path | None, url: str | None, client: str) -> None:
    """Print the settings to paste into a client. They hold no secret, and advice goes to stderr."""
    endpoint = find_endpoint(config, url)
    render, advice = _CLIENTS[client]
    token = f"Set the variable {TOKEN_VARIABLE} to" if client == "codex" else f"Replace {_PLACEHOLDER} with"
    click.echo(f"{advice}\n{token} {endpoint.token_origin}.\n", err=True)
    click.echo(render(replace(endpoint, token=_PLACEHOLDER)))
