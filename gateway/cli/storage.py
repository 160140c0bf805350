"""`clawgate storage`: copy sessions between files and PostgreSQL."""

import asyncio
from collections import Counter
from pathlib import Path

import click

from gateway.cli.options import config_option
from gateway.cli.printing import say
from gateway.conversation.errors import GatewayError, SetupError
from gateway.settings import Settings, load_settings
from gateway.transcripts.files import FileStore


@click.group()
def storage() -> None:
    """Copy sessions between files and PostgreSQL."""


@storage.command()
@click.option("--to", type=click.Choice(["postgres", "files"]), required=True, help="Where the copy goes.")
@config_option
def copy(to: str, config: Path | None) -> None:
    """Copy every transcript and channel state between transcript.dir and storage.url.

    Stop the gateways first. The source stays as it is, and no line of the target is lost, so a copy that was
    interrupted can be run again.
    """
    settings = load_settings(config)
    if settings.storage.url is None:
        raise SetupError("There is no database to copy to or from. Set storage.url.")
    try:
        left_out = asyncio.run(_copy(settings, to))
    except (GatewayError, OSError) as error:
        raise SetupError(f"The copy stopped: {error} Run it again to go on.") from None
    if left_out:
        raise SetupError("Some were left out. To copy one of those, delete the other side's, and copy again.")


async def _copy(settings: Settings, to: str) -> int:
    from gateway.transcripts.postgres import PostgresStore
    from gateway.transcripts.postgres.copying import Copier, Result

    folder, results = settings.transcript.dir, Counter[Result]()
    async with FileStore.open(folder), PostgresStore.open(settings.storage) as store:
        copier = Copier(folder, store)
        async for name, result in copier.to_files() if to == "files" else copier.to_database():
            results[result] += 1
            if result not in (Result.COPIED, Result.PRESENT):
                say(f"Left out {name}, which {result}.")
    copied, present = results.pop(Result.COPIED, 0), results.pop(Result.PRESENT, 0)
    say(f"Copied {copied:,} to {folder if to == 'files' else store}. {present:,} were there already.")
    return results.total()
