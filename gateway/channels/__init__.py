"""Chat platforms as ways in. Adapters know the platforms; the hub does all that they have in common."""

from gateway.channels.assembly import BUILTIN, Channels, open_channels
from gateway.channels.interface import (
    Channel,
    ChannelError,
    ChannelFactory,
    Inbox,
    Incoming,
    Reachable,
    Verdict,
)

__all__ = [
    "BUILTIN",
    "Channel",
    "ChannelError",
    "ChannelFactory",
    "Channels",
    "Inbox",
    "Incoming",
    "Reachable",
    "Verdict",
    "open_channels",
]
