"""The `tools` section."""

from typing import Annotated

from pydantic import Field

from gateway.settings.section import Section
from gateway.settings.values import Positive


class ToolSettings(Section):
    enabled: bool = True
    max_steps: Positive = 50
    max_turn_ms: Positive = 900_000
    max_call_ms: Positive = 120_000
    max_output_chars: Annotated[int, Field(ge=2000)] = 30_000
    allow: list[str] | None = None
    deny: list[str] = Field(default_factory=list)
    exec: bool = False
