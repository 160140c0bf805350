"""A model provider that follows a script and is as strict as real ones.

It imports nothing from `gateway`, so it judges what the gateway sends independently.
"""

from tests.support.provider.prompt import Received
from tests.support.provider.script import Answer, Bytes, Call, Failure, in_order
from tests.support.provider.server import ScriptedProvider

__all__ = ["Answer", "Bytes", "Call", "Failure", "Received", "ScriptedProvider", "in_order"]
