class SettingsError(Exception):
    """The settings cannot be used. The message names the cause and the fix, and never quotes a secret."""
