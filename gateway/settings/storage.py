"""The `storage` section."""

from pydantic import SecretStr

from gateway.settings.section import Section


class StorageSettings(Section):
    url: SecretStr | None = None
