"""The `tools` section."""

from gateway.settings.section import Section
from gateway.settings.values import Positive


class ToolSettings(Section):
    enabled: bool = True
    max_steps: Positive = 50
    max_turn_ms: Positive = 900_000
