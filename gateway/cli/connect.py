"""`clawgate connect`: print the settings that point a client at the gateway for good."""

from pathlib import Path

import click

from gateway.cli.endpoint import Endpoint, find_endpoint, settings_option, url_option
from gateway.clients.setup import recipes


@click.command()
@settings_option
@url_option
@click.argument("client", type=click.Choice(list(recipes(Endpoint()))))
def connect(config: Path | None, url: str | None, client: str) -> None:
    """Print the settings to paste into a client. They hold no secret, and advice goes to stderr."""
    endpoint = find_endpoint(config, url)
    recipe = recipes(endpoint)[client]
    click.echo(f"{recipe.advice}\n{recipe.token} {endpoint.token_origin}.\n", err=True)
    click.echo(recipe.settings)
