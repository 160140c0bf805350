"""The `storage` section."""

import re
from typing import Annotated

from pydantic import Field, SecretStr, field_validator

from gateway.settings.section import Section

# A bare @ or / in a password would turn part of it into a host or a name, which errors show.
_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@]*")


class StorageSettings(Section):
    url: SecretStr | None = None
    lease_ms: Annotated[int, Field(ge=1000, le=3_600_000)] = 15_000

    @field_validator("url")
    @classmethod
    def _names_postgres(cls, url: SecretStr | None) -> SecretStr | None:
        if not (text := url and url.get_secret_value().strip()):
            return None
        if not _URL.fullmatch(text):
            raise ValueError(
                "should look like postgresql://user:password@host:5432/database. "
                "In the password, write @ as %40 and / as %2F"
            )
        return SecretStr(text)
