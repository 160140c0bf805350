"""Settings: their schema, and how they are read."""

from gateway.settings.errors import SettingsError
from gateway.settings.files import user_settings_path
from gateway.settings.load import load_settings
from gateway.settings.schema import Settings

__all__ = ["Settings", "SettingsError", "load_settings", "user_settings_path"]
