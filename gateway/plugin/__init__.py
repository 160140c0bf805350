"""All that a plugin needs. The names in `__all__` keep working in later releases; nothing else is public.

A plugin is a function that takes a `Registry`, published under the entry point group `clawgate.plugins`.
"""

from gateway.channels import Channel, ChannelError, ChannelFactory, Inbox, Incoming, Reachable, Verdict
from gateway.memory import Backend, Change, Hit, IndexLostError, Passage, Question
from gateway.plugin.registry import Registry
from gateway.providers.connection import Connection
from gateway.runtime.hooks import Compaction, Hooks, Refusal, Session, ToolUse, Turn
from gateway.settings.channels import ChannelSettings
from gateway.tools import Tool, ToolContext, ToolError

__all__ = [
    "Backend",
    "Change",
    "Channel",
    "ChannelError",
    "ChannelFactory",
    "ChannelSettings",
    "Compaction",
    "Connection",
    "Hit",
    "Hooks",
    "Inbox",
    "Incoming",
    "IndexLostError",
    "Passage",
    "Question",
    "Reachable",
    "Refusal",
    "Registry",
    "Session",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolUse",
    "Turn",
    "Verdict",
]
