"""Where settings files are, and how one is read."""

from pathlib import Path
from typing import Any

import json5
import platformdirs

from gateway.settings.errors import SettingsError

FILE_NAME = "openclaw.json"

Document = dict[str, Any]


def user_settings_path() -> Path:
    return platformdirs.user_config_path("clawgate", appauthor=False) / FILE_NAME


def find_settings() -> Path | None:
    """The file that serves when none is named."""
    return next((path for path in (Path(FILE_NAME), user_settings_path()) if path.exists()), None)


def read_document(path: Path) -> Document:
    try:
        document = json5.loads(path.read_text(encoding="utf-8-sig"), allow_duplicate_keys=False)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        cause = str(error).replace("<string>:", "line ")
        raise SettingsError(f"{path} is not valid JSON5: {cause}") from None
    if not isinstance(document, dict):
        raise SettingsError(f"{path} must hold one object, in braces.")
    return document
