"""`clawgate plugins`: what the settings load, and what each plugin adds."""

from pathlib import Path

import click

from gateway.cli.options import config_option
from gateway.settings import load_settings


@click.command()
@config_option
def plugins(config: Path | None) -> None:
    """List the plugins that the settings load, and what they add."""
    from gateway.plugin.loading import installed, load_plugins

    settings = load_settings(config)
    for name, added in load_plugins(settings).added.items():
        click.echo(name)
        for kind, names in added.items():
            click.echo(f"  {kind}: {', '.join(names)}")
    if unused := sorted(installed().names - settings.plugins.keys()):
        click.echo(f"Installed, but not named in `plugins`: {', '.join(unused)}")
