"""Puts the runtime's parts together, and takes them down in order."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from gateway.context.calibration import Calibration
from gateway.context.compaction import Compactor
from gateway.context.cut import Planner
from gateway.context.items import Reader
from gateway.context.pack import Packer
from gateway.context.recitation import Reciter
from gateway.context.tokens import Tokenizer
from gateway.context.view import Viewer
from gateway.providers import Providers
from gateway.runtime import journal
from gateway.runtime.answering import Answerer
from gateway.runtime.client_compaction import Heir
from gateway.runtime.commands import Commands
from gateway.runtime.debounce import Debouncer
from gateway.runtime.dispatch import Runtime
from gateway.runtime.events import Events
from gateway.runtime.fitting import Fitter
from gateway.runtime.housekeeping import Housekeeper
from gateway.runtime.lanes import Lanes
from gateway.runtime.routing import Router
from gateway.runtime.runs import Runs
from gateway.runtime.sessions import Sessions
from gateway.runtime.turns import Turns
from gateway.settings import Settings
from gateway.transcripts.library import Library
from gateway.transcripts.store import Store


@asynccontextmanager
async def open_runtime(
    settings: Settings, store: Store, providers: Providers, tokenizer: Tokenizer
) -> AsyncIterator[Runtime]:
    compaction, gateway = settings.compaction, settings.gateway
    reader, calibration, lanes, events = Reader(tokenizer), Calibration(), Lanes(gateway), Events()
    packer = Packer(compaction.policy, tokenizer.count, _secrets(settings))
    viewer = Viewer(reader, calibration, compaction.trigger_ratio)
    planner = Planner(tokenizer, compaction.keep_recent_tokens, packer.budget)
    compactor = Compactor(packer, tokenizer, compaction.chunk_token_share)
    housekeeper = Housekeeper(planner, compactor, providers, lanes, events)
    fitter = Fitter(viewer, housekeeper, tokenizer, compaction)
    answerer = Answerer(providers, fitter, Reciter(packer, settings.recite))
    heir = Heir(viewer, planner, compactor, providers)
    sessions = Sessions(Library(store, events.written), reader, settings.transcript.rotate_daily)
    runtime = Runtime(
        Router(store, settings.session),
        Runs(gateway.dedupe_window_ms / 1000),
        Debouncer(gateway.debounce_ms / 1000),
        lanes,
        sessions,
        Turns(
            sessions, reader, calibration, providers, lanes, answerer, housekeeper, heir, compaction.enabled
        ),
        Commands(sessions, viewer, housekeeper, providers, compaction),
        viewer,
        providers,
        housekeeper,
        packer,
        events,
    )
    async with aclosing(housekeeper):
        try:
            with events.watched_by(journal.write_line):
                yield runtime
        finally:
            await runtime.runs.drain(0)


def _secrets(settings: Settings) -> list[str]:
    keys = [provider.api_key for provider in settings.providers.values()]
    tokens = [entry.token for entry in settings.gateway.tokens.values()]
    return [secret.get_secret_value() for secret in (*keys, *tokens) if secret]
