"""Options that several commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="The settings file. By default ./openclaw.json, else the one that `clawgate init` wrote.",
)
