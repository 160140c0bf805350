"""`clawgate init`: write a settings file, from flags or by asking."""

import asyncio
import json
import os
import tempfile
from pathlib import Path
from typing import Any, get_args

import click
from pydantic import ValidationError

from gateway.conversation.errors import GatewayError, SetupError
from gateway.providers import probe_dialects
from gateway.settings import user_settings_path
from gateway.settings.files import find_settings
from gateway.settings.problems import problems_in, refusal
from gateway.settings.schema import ProviderSettings, ProviderType

_TYPES = [name for name in get_args(ProviderType) if name != "local"]
_USUAL = ProviderSettings()


@click.command()
@click.option("--base-url", help="The provider's URL.")
@click.option("--model", help="The model's name at the provider.")
@click.option("--api-key", help="The provider's key, to be kept in the file.")
@click.option("--api-key-env", metavar="NAME", help="A variable that holds the key, in place of --api-key.")
@click.option("--type", "kind", type=click.Choice(_TYPES), help="The API that the provider speaks.")
@click.option("--context-window", type=click.IntRange(min=1), help="The model's window, in tokens.")
@click.option("--probe/--no-probe", default=True, help="Ask the provider which other APIs it speaks.")
@click.option("--config", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def init(
    base_url: str | None,
    model: str | None,
    api_key: str | None,
    api_key_env: str | None,
    kind: str | None,
    context_window: int | None,
    probe: bool,
    config: Path | None,
    force: bool,
) -> None:
    """Write a settings file for your provider. Given --base-url and --model, it asks nothing."""
    path = config or user_settings_path()
    if path.exists() and not force:
        raise SetupError(f"{path} already exists. Edit it, or pass --force to replace it.")
    key = _from_variable(api_key_env) if api_key_env else api_key
    given = {
        "type": kind,
        "baseUrl": base_url,
        "apiKey": key,
        "modelId": model,
        "contextWindow": context_window,
    }
    given = given if base_url and model else _ask(given)
    written: dict[str, Any] = {"type": _USUAL.type} | {name: value for name, value in given.items() if value}
    written.setdefault("contextWindow", _USUAL.context_window)
    provider = _checked(written)
    if probe and (dialects := _probe(provider)):
        written["dialects"] = dialects
    if api_key_env:
        written["apiKey"] = f"${{{api_key_env}}}"
    _write(path, {"providers": {"default": written}, "transcript": {"dir": "./sessions"}})
    # A file in the current folder is found before the user's own.
    option = "" if find_settings() == path else f' --config "{path}"'
    click.echo(f"Wrote {path}\nStart the gateway with: clawgate serve{option}")


def _from_variable(name: str) -> str:
    if not (key := os.environ.get(name)):
        raise SetupError("The variable that --api-key-env names is not set. Export it, and pass its name.")
    return key


def _ask(given: dict[str, Any]) -> dict[str, Any]:
    questions: dict[str, tuple[str, dict[str, Any]]] = {
        "baseUrl": ("Provider's URL, such as https://api.openai.com/v1", {}),
        "type": ("Its API", {"type": click.Choice(_TYPES), "default": _USUAL.type}),
        "apiKey": ("Key, if it takes one", {"default": "", "show_default": False, "hide_input": True}),
        "modelId": ("Model", {}),
        "contextWindow": ("Window in tokens", {"type": click.IntRange(1), "default": _USUAL.context_window}),
    }
    return given | {name: given[name] or click.prompt(text, **how) for name, (text, how) in questions.items()}


def _checked(written: dict[str, Any]) -> ProviderSettings:
    try:
        return ProviderSettings.model_validate(written)
    except ValidationError as error:
        raise refusal("these values", problems_in(error, ProviderSettings)) from None


def _probe(provider: ProviderSettings) -> list[str]:
    """A provider that is down now is no reason to lose the answers."""
    try:
        dialects = asyncio.run(probe_dialects(provider))
    except GatewayError as error:
        click.echo(f"Warning: {error}", err=True)
        return []
    if dialects:
        click.echo(f"The provider speaks: {', '.join(dialects)}")
    return list(dialects)


def _write(path: Path, document: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A temporary file has mode 0600 from the start, whatever the file that it replaces had.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
            file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
        Path(file.name).replace(path)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Choose another with --config.") from None
