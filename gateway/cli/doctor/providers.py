"""Whether a provider answers, and is what the settings say it is."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from difflib import get_close_matches
from importlib.util import find_spec

from gateway.cli.doctor.findings import Finding, fault, note, ok, warning
from gateway.cli.doctor.trial import Listing, Trial
from gateway.conversation.errors import Fault, GatewayError, SetupError
from gateway.conversation.wire import Dialect
from gateway.providers import probe_dialects
from gateway.providers.address import shown
from gateway.settings.schema import REMOTE_TYPES

_CACHEABLE_TOKENS = 4500
"""Some models cache nothing below 4,096."""
_CACHE_PAUSES_S = (0, 2)
"""Some providers build their cache after the reply."""
_FULL = 0.95
_TRUNCATED = 0.7


async def check_provider(trial: Trial, fill: bool) -> AsyncIterator[Finding]:
    provider = trial.provider
    if provider.type == "local":
        yield _embedded()
    elif provider.type not in REMOTE_TYPES.values():
        yield note(f'Not asked: its type, "{provider.type}", comes from a plugin.')
    elif provider.auth == "forward" and provider.api_key is None:
        yield note("Not asked: it takes your clients' own logins, and the gateway has no key for it.")
    else:
        try:
            async for finding in _remote(trial, fill):
                yield finding
        except (GatewayError, SetupError) as error:
            yield fault(str(error))


def _embedded() -> Finding:
    if find_spec("xllamacpp"):
        return note("The embedded model is installed. Only `serve` starts it.")
    return fault("The embedded model is not installed.", 'In a clone, run: pip install ".[local]"')


async def _remote(trial: Trial, fill: bool) -> AsyncIterator[Finding]:
    listing = await trial.listing()
    for finding in _models(trial, listing):
        yield finding
    if not trial.provider.model_id:
        yield note("Not asked: it has no model of its own.", f"To check it, set {trial.setting('modelId')}.")
        return
    spoken = await probe_dialects(trial.provider, trial.name)
    yield ok(f"{trial.provider.model_id} answers at {shown(trial.provider.base_url)}: {', '.join(spoken)}.")
    async for finding in _dialects(trial, spoken):
        yield finding
    if trial.dialect in spoken:
        yield await _filled_window(trial) if fill else _listed_window(trial, listing)
        if trial.name == "default":
            yield await _cache(trial, spoken)


def _models(trial: Trial, listing: Listing) -> Iterator[Finding]:
    """Only a warning, since some providers serve more than they list."""
    routes = {f"models.{pattern}.modelId": route.model_id for pattern, route in trial.provider.models.items()}
    for key, model in ({"modelId": trial.provider.model_id} | routes).items():
        if model and listing and model not in listing:
            nearest = ", ".join(get_close_matches(model, listing, n=3, cutoff=0))
            fix = f"Check {trial.setting(key)}. The nearest that it lists: {nearest}"
            yield warning(f'It does not list the model "{model}".', fix)


async def _dialects(trial: Trial, spoken: Sequence[Dialect]) -> AsyncIterator[Finding]:
    configured = dict.fromkeys([trial.dialect, *map(Dialect, trial.provider.dialects)])
    for dialect in (each for each in configured if each not in spoken):
        if dialect is trial.dialect:
            fix = f'Set {trial.setting("type")} to "{REMOTE_TYPES[spoken[0]]}".'
        else:
            fix = f'Remove "{dialect}" from {trial.setting("dialects")}.'
        try:
            await trial.ask(dialect=dialect)
        except GatewayError as error:
            yield fault(f"It does not speak {dialect}, as the settings say. {error}", fix)
    if unused := [dialect for dialect in spoken if dialect not in configured]:
        yield note(
            f"The gateway translates for clients of {' and '.join(unused)}, and need not.",
            f"Set {trial.setting('dialects')} to {json.dumps(spoken)}.",
        )


def _listed_window(trial: Trial, listing: Listing) -> Finding:
    if real := listing.get(trial.provider.model_id):
        return _compared(trial, real)
    window = trial.provider.context_window
    return note(
        f"It does not list its window, so contextWindow ({window:,}) is not checked.",
        f"To check it, add --fill-window. That may cost {int(window * _FULL):,} tokens of input.",
    )


async def _filled_window(trial: Trial) -> Finding:
    sent, setting = int(trial.provider.context_window * _FULL), trial.setting("contextWindow")
    try:
        read = (await trial.ask(sent)).input
    except GatewayError as error:
        if error.window:
            return _compared(trial, error.window)
        if error.fault is Fault.OVERFLOW:
            return fault(
                f"It refuses {sent:,} tokens, and names no limit.", f"Lower {setting}, and ask again."
            )
        return warning(f"A request of {sent:,} tokens failed, so the window is not checked. {error}")
    if not read:
        return note(f"It takes {sent:,} tokens, but does not say how many it read.")
    if read < sent * _TRUNCATED:
        fix = f"Raise its context length (in Ollama, OLLAMA_CONTEXT_LENGTH), or set {setting} to {read}."
        return fault(f"It read only {read:,} of {sent:,} tokens, and dropped the rest in silence.", fix)
    return ok(f"It read a request of {read:,} tokens, which nearly fills contextWindow.")


def _compared(trial: Trial, real: int) -> Finding:
    window, setting = trial.provider.context_window, trial.setting("contextWindow")
    text = f"Its window is {real:,} tokens, and contextWindow is {window:,}."
    if real < window:
        return fault(text, f"Set {setting} to {real}.")
    return ok(text) if real * _FULL < window else note(text, f"To compact less often, raise {setting}.")


async def _cache(trial: Trial, spoken: Sequence[Dialect]) -> Finding:
    if trial.provider.context_window < _CACHEABLE_TOKENS / _FULL:
        return note("Its window is too small to check the cache.")
    try:
        await trial.ask(_CACHEABLE_TOKENS)
        for pause in _CACHE_PAUSES_S:
            await asyncio.sleep(pause)
            if (usage := await trial.ask(_CACHEABLE_TOKENS)).cache_read:
                return ok(f"Its cache served {usage.cache_read:,} of {usage.input:,} repeated tokens.")
    except GatewayError as error:
        return warning(
            f"A request of {_CACHEABLE_TOKENS:,} tokens failed, so the cache is not checked. {error}"
        )
    text = "It reports no cached tokens for a repeated request, so each turn may be paid in full."
    return warning(text, _cache_fix(trial, spoken))


def _cache_fix(trial: Trial, spoken: Sequence[Dialect]) -> str:
    if "claude" not in trial.provider.model_id.lower() or trial.dialect is Dialect.MESSAGES:
        return "Ask the provider whether it caches this model's prompts, or choose one that does."
    if Dialect.MESSAGES in spoken:
        return f'Over Messages, Claude gets its cache marks. Set {trial.setting("type")} to "anthropic".'
    return (
        f"Claude caches only at marks. If the provider takes them, set {trial.setting('quirks.cacheMarks')}."
    )
