"""`clawgate stop`: end the gateway that `clawgate run` started."""

import click

from gateway.cli import background


@click.command()
def stop() -> None:
    """End the gateway that `clawgate run` started, once its running turns have finished."""
    stopped = background.stop()
    click.echo("Stopped the gateway." if stopped else "No gateway that `clawgate run` started is running.")
