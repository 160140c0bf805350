"""The gateway as a whole: its socket, store, providers, runtime and server, started and stopped in order."""

import asyncio
import ctypes
import errno
import gc
import logging
import platform
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress

import uvicorn

from gateway.channels import Channels, open_channels
from gateway.context.tokens import Tokenizer
from gateway.conversation.errors import SetupError
from gateway.plugin.loading import load_plugins
from gateway.providers import Providers
from gateway.runtime import Runtime, open_runtime
from gateway.server import create_app
from gateway.server.access import Access, is_loopback
from gateway.settings import Settings
from gateway.transcripts.files import FileStore
from gateway.transcripts.store import Store

log = logging.getLogger(__name__)

_BACKLOG = 2048
_LAST_BYTES_S = 5
_IDLE_CONNECTION_S = 120
_M_ARENA_MAX = -8


async def serve(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM. Running turns may then finish, unless a second signal comes."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
    _share_one_heap()
    with suppress(asyncio.CancelledError):
        async with running(settings) as url:
            _tune_interpreter()
            place = "PostgreSQL" if settings.storage.url else settings.transcript.dir
            log.info("Clawgate is listening on %s. Transcripts go to %s.", url, place)
            await asyncio.Event().wait()


def _share_one_heap() -> None:
    """glibc would give each worker thread a heap, and every heap keeps the most that it ever held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _tune_interpreter() -> None:
    """Streams must not wait long for a thread's hold on the interpreter, or for the collector."""
    sys.setswitchinterval(0.001)
    gc.freeze()
    gc.set_threshold(20_000)


@asynccontextmanager
async def running(settings: Settings, tokenizer: Tokenizer | None = None) -> AsyncIterator[str]:
    """A gateway that answers at the URL which this yields. Without a `tokenizer` it loads its own."""
    access, plugins = Access(settings), load_plugins(settings)
    with _listen(settings.gateway.host, settings.gateway.port, access) as listener:
        async with (
            _store(settings) as store,
            nullcontext(tokenizer) if tokenizer else _tokenizer(settings) as tokenizer,
            Providers(settings, plugins.provider_types) as providers,
            open_runtime(settings, store, providers, tokenizer, plugins.additions) as runtime,
            open_channels(settings, runtime, plugins.channels) as channels,
            _serving(settings, access, runtime, channels, listener),
        ):
            host, port = listener.getsockname()[:2]
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _store(settings: Settings) -> AbstractAsyncContextManager[Store]:
    if settings.storage.url is None:
        return FileStore.open(settings.transcript.dir)
    from gateway.transcripts.postgres import PostgresStore

    return PostgresStore.open(settings.storage)


def _listen(host: str, port: int, access: Access) -> socket.socket:
    if not (access.has_secret or is_loopback(host)):
        raise SetupError(
            f"With no secret, anyone who reaches {host} could use the gateway and read its sessions. "
            "Set gateway.tokens, or listen on 127.0.0.1."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"Port {port} is in use. Stop what is using it, or choose another with --port."
            ) from None
        raise SetupError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def _tokenizer(settings: Settings) -> AsyncIterator[Tokenizer]:
    tokenizer = Tokenizer()
    await tokenizer.load()
    if tokenizer.exact or not settings.tokens.download:
        yield tokenizer
        return
    loading = asyncio.create_task(tokenizer.fetch())
    try:
        yield tokenizer
    finally:
        loading.cancel()
        await asyncio.wait([loading])


@asynccontextmanager
async def _serving(
    settings: Settings, access: Access, runtime: Runtime, channels: Channels, listener: socket.socket
) -> AsyncIterator[None]:
    """Uvicorn's own `serve` would take over the signals, and cut off turns that have no listener."""
    config = uvicorn.Config(
        create_app(settings, access, runtime, channels.routes),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_CONNECTION_S,
        timeout_graceful_shutdown=_LAST_BYTES_S,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield
    finally:
        channels.stop_taking()
        for each in server.servers:
            each.close()
        for connection in list(server.server_state.connections):
            connection.shutdown()
        await runtime.runs.drain(settings.gateway.shutdown_grace_ms / 1000)
        runtime.events.ended.set()
        await server.shutdown()
