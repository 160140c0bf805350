"""The `memory` section."""

from pathlib import Path

from gateway.settings.section import Section
from gateway.settings.values import Positive


class MemorySettings(Section):
    enabled: bool = True
    dir: Path = Path("workspace")
    recall_tokens: Positive = 2000
    idle_flush_ms: Positive = 1_800_000
