"""What a plugin is handed at start-up."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from gateway.channels import ChannelFactory
from gateway.memory import Backend
from gateway.providers.connection import ProviderFactory
from gateway.runtime.hooks import Hooks
from gateway.tools import Tool


class Registry(Protocol):
    @property
    def options(self) -> Mapping[str, Any]:
        """The value of `plugins.<name>` in the settings."""

    def add_tool(self, tool: Tool) -> None:
        """For the gateway's own tool loop, subject to `tools.allow` and `tools.deny`."""

    def add_channel(self, name: str, factory: ChannelFactory) -> None:
        """A value for `channels.<name>.type`."""

    def add_memory_backend(
        self, name: str, factory: Callable[[], AbstractAsyncContextManager[Backend]]
    ) -> None:
        """A value for `memory.backend`."""

    def add_provider_type(self, name: str, factory: ProviderFactory) -> None:
        """A value for `providers.<name>.type`."""

    def add_hooks(self, hooks: Hooks) -> None: ...
