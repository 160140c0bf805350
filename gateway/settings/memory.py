"""The `memory` section."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from gateway.settings.section import Section
from gateway.settings.values import Positive

_Name = Annotated[str, Field(min_length=1)]


class MemorySettings(Section):
    enabled: bool = True
    dir: Path = Path("workspace")
    recall_tokens: Positive = 2000
    idle_flush_ms: Positive = 1_800_000
    backend: _Name = "sqlite"
    embedding_model: _Name | None = None
    embedding_provider: _Name | None = None
