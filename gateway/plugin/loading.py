"""Finding the plugins that the settings name, and collecting what they and the built-ins add."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import EntryPoints, entry_points
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from gateway import channels, memory
from gateway.channels import ChannelFactory
from gateway.conversation.errors import SetupError
from gateway.memory import Backend, BackendFactory
from gateway.plugin.registry import Registry
from gateway.providers.connection import ProviderFactory
from gateway.runtime import Additions
from gateway.runtime.hooks import Hooks
from gateway.settings import Settings
from gateway.tools import Tool

T = TypeVar("T")

BUILT_IN = "(built in)"
_GROUP = "clawgate.plugins"
_HOOKS = [name for name in vars(Hooks) if not name.startswith("_")]


@dataclass
class Plugins:
    """`added` says, for each plugin, what kinds of thing it added and under which names."""

    tools: dict[str, Tool] = field(default_factory=dict)
    channels: dict[str, ChannelFactory] = field(default_factory=dict)
    backends: dict[str, BackendFactory] = field(default_factory=dict)
    provider_types: dict[str, ProviderFactory] = field(default_factory=dict)
    hooks: list[tuple[str, Hooks]] = field(default_factory=list)
    added: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    @property
    def additions(self) -> Additions:
        return Additions(self._with_built_in, self.backends, self.hooks)

    def _with_built_in(self, tools: Sequence[Tool]) -> list[Tool]:
        """The built-in tools need the running memory, so they come last to the registry."""
        theirs = list(self.tools.values())
        for tool in tools:
            _Registrar(self, BUILT_IN, {}).add_tool(tool)
        return [*tools, *theirs]


@dataclass(frozen=True)
class _Registrar:
    _plugins: Plugins
    _name: str
    options: Mapping[str, Any]

    def add_tool(self, tool: Tool) -> None:
        self._add(self._plugins.tools, "tools", tool.name, tool)

    def add_channel(self, name: str, factory: ChannelFactory) -> None:
        self._add(self._plugins.channels, "channels", name, factory)

    def add_memory_backend(
        self, name: str, factory: Callable[[], AbstractAsyncContextManager[Backend]]
    ) -> None:
        self._add(self._plugins.backends, "memory back ends", name, lambda settings: factory())

    def add_provider_type(self, name: str, factory: ProviderFactory) -> None:
        self._add(self._plugins.provider_types, "provider types", name, factory)

    def add_hooks(self, hooks: Hooks) -> None:
        """A misspelt guard would silently guard nothing."""
        own = [
            n
            for n in dir(hooks)
            if n.startswith(("before_", "after_")) and getattr(type(hooks), n, 0) != getattr(Hooks, n, None)
        ]
        if not isinstance(hooks, Hooks) or not all(
            n in _HOOKS and iscoroutinefunction(getattr(hooks, n)) for n in own
        ):
            raise TypeError(
                f"Pass an instance of a Hooks subclass, whose hooks are async and among {', '.join(_HOOKS)}"
            )
        self._plugins.hooks.append((self._name, hooks))
        self._noted("hooks").extend(own)

    def _add(self, table: dict[str, T], kind: str, name: str, value: T) -> None:
        if name in table:
            first = next(
                plugin for plugin, added in self._plugins.added.items() if name in added.get(kind, ())
            )
            raise SetupError(
                f'Two {kind} are named "{name}", from {first} and {self._name}. Remove one from `plugins`.'
            )
        table[name] = value
        self._noted(kind).append(name)

    def _noted(self, kind: str) -> list[str]:
        return self._plugins.added.setdefault(self._name, {}).setdefault(kind, [])


def installed() -> EntryPoints:
    return entry_points(group=_GROUP)


def load_plugins(settings: Settings) -> Plugins:
    """A package that is installed but not named is never imported."""
    plugins = Plugins()
    _built_in(_Registrar(plugins, BUILT_IN, {}), settings)
    for name, options in settings.plugins.items():
        if name not in (found := installed()).names:
            others = f" Installed: {', '.join(sorted(found.names))}." if found else ""
            raise SetupError(
                f"plugins.{name}: is not installed. Install it beside Clawgate, or remove it.{others}"
            )
        plugins.added[name] = {}
        try:
            found[name].load()(_Registrar(plugins, name, options))
        except SetupError:
            raise
        except Exception as error:
            raise SetupError(
                f"plugins.{name}: failed to load ({error!r}). Check its options, or remove it."
            ) from error
    return plugins


def _built_in(registry: Registry, settings: Settings) -> None:
    for name, channel in channels.BUILTIN.items():
        registry.add_channel(name, channel)
    for name, backend in memory.BACKENDS.items():
        registry.add_memory_backend(name, partial(backend, settings))
