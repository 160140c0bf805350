"""`clawgate run`: become Claude Code or Codex, pointed at the gateway."""

import os
import shutil
from pathlib import Path

import click

from gateway.cli import background, launch
from gateway.cli.endpoint import TOKEN_VARIABLE, Endpoint, find_endpoint, settings_option, url_option
from gateway.cli.task import take_resume, task_headers
from gateway.clients.setup import ANY_TOKEN
from gateway.conversation.errors import SetupError

_PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex"}


@click.command(context_settings={"allow_interspersed_args": False})
@settings_option
@url_option
@click.option("--resume", metavar="KEY|last", help="Take over the task of another session, from any client.")
@click.argument("client", type=click.Choice(list(_PACKAGES)))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    config: Path | None, url: str | None, resume: str | None, client: str, arguments: tuple[str, ...]
) -> None:
    """Run Claude Code or Codex through the gateway, which is started if need be.

    Everything after the client's name goes to the client, except a --resume that names `last` or a key
    of the gateway's. None of the client's files is changed.
    """
    program = shutil.which(client)
    if program is None:
        raise SetupError(f"{client} is not on PATH. Install it: npm install --global {_PACKAGES[client]}")
    endpoint = find_endpoint(config, url)
    variables = {**os.environ, **_around_proxies(endpoint)}
    source, others = (resume, list(arguments)) if resume else take_resume(client, arguments)
    if client == "claude":
        command = launch.claude_arguments(endpoint, task_headers(source), others)
    else:
        command = launch.codex_arguments(endpoint, task_headers(source), others)
        variables[TOKEN_VARIABLE] = endpoint.token or ANY_TOKEN
    _reach(endpoint)
    os.execve(program, [program, *command], variables)


def _reach(endpoint: Endpoint) -> None:
    if not endpoint.is_up():
        if endpoint.starts_from is None:
            raise SetupError(
                f"No gateway answers at {endpoint.url}. Start one with `clawgate serve`. "
                "After `clawgate init`, or given --config, this command starts one by itself."
            )
        if background.start(endpoint.starts_from, endpoint.is_up):
            click.echo(f"Started a gateway at {endpoint.url}. `clawgate stop` ends it.", err=True)
    if endpoint.refuses_token():
        raise SetupError(
            f"The gateway at {endpoint.url} wants another token. Put it in {TOKEN_VARIABLE}, or name that "
            "gateway's settings with --config. If they have changed since it started, restart it."
        )


def _around_proxies(endpoint: Endpoint) -> dict[str, str]:
    """A proxy cannot reach this machine's loopback, and should not see the token."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if not endpoint.is_local or exempt == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},127.0.0.1,::1,localhost".lstrip(","))
