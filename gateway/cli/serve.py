"""`clawgate serve`: run the gateway until it is told to stop."""

import asyncio
import os
import secrets
import sys
from pathlib import Path

import click
from pydantic import ValidationError

from gateway.cli.logs import FORMATS, start_logging
from gateway.cli.options import config_option
from gateway.conversation.errors import SetupError
from gateway.settings import Settings, load_settings
from gateway.settings.schema import Token

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop


@click.command()
@config_option
@click.option("--host", help="The address to listen on, in place of gateway.host.")
@click.option("--port", type=click.IntRange(0, 65535), help="The port, in place of gateway.port.")
@click.option("--local", is_flag=True, help="Answer with a small embedded model. Needs no key.")
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="If no secret is configured, generate a token, keep it in this file and print it.",
)
@click.option(
    "--log-format",
    type=click.Choice(list(FORMATS)),
    default="text",
    help="Log text, or a JSON object a line.",
)
@click.option("--verbose", "-v", is_flag=True, help="Log more, with error texts that may quote a request.")
def serve(
    config: Path | None,
    host: str | None,
    port: int | None,
    local: bool,
    token_file: Path | None,
    log_format: str,
    verbose: bool,
) -> None:
    """Start the gateway."""
    settings = load_settings(config, local=local)
    if host:
        settings = _with_gateway(settings, host=host)
    if port is not None:
        settings = _with_gateway(settings, port=port)
    if token_file and not (settings.gateway.tokens or settings.providers["default"].api_key):
        token = _kept_token(token_file)
        click.echo(
            f"No secret is set, so clients need this token: {token.token.get_secret_value()}", err=True
        )
        settings = _with_gateway(settings, tokens={"default": token})
    start_logging(log_format, settings.secrets, verbose)
    _run(settings)


def _run(settings: Settings) -> None:
    # Imported last, so that a mistake in the settings is reported at once.
    from gateway import app

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(app.serve(settings))


def _with_gateway(settings: Settings, **changes: object) -> Settings:
    return settings.model_copy(update={"gateway": settings.gateway.model_copy(update=changes)})


def _kept_token(path: Path) -> Token:
    try:
        if not path.exists():
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(f"cg-{secrets.token_urlsafe(24)}\n")
        return Token.model_validate({"token": path.read_text(encoding="utf-8-sig"), "admin": True})
    except OSError as error:
        raise SetupError(f"Cannot keep a token in {path}: {error.strerror}. Choose another file.") from None
    except (ValidationError, UnicodeDecodeError):
        raise SetupError(f"{path} holds no usable token. Delete it to get a new one.") from None
