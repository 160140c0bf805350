"""Finding every credential in the settings, so that it can be hidden wherever it turns up."""

import os
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

_SECRET_NAME = re.compile(r"(?i)key|token|auth|secret|cookie|pass|sig")
"""Other headers and parameters hold ordinary words, such as a version or a title."""
_DATABASE_PASSWORD = re.compile(r"://[^:@/]*:([^@/]+)@|[?&](?:ssl)?password=([^&]+)")
"""libpq takes characters in a password at which `urlsplit` would stop."""


def credentials_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value().removeprefix("Bearer ")
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key == "headers" and isinstance(inner, dict):
                inner = {name: each for name, each in inner.items() if _SECRET_NAME.search(name)}
            yield from _in_url(inner) if key == "base_url" and isinstance(inner, str) else ()
            yield from _of_database(inner.get("url")) if key == "storage" and isinstance(inner, dict) else ()
            yield from credentials_in(inner)


def _in_url(text: str) -> Iterator[str]:
    url = urlsplit(text)
    yield from {url.password, unquote(url.password)} if url.password else ()
    yield from (value for name, value in parse_qsl(url.query) if _SECRET_NAME.search(name))


def _of_database(url: object) -> Iterator[str]:
    if isinstance(url, SecretStr):
        for found in _DATABASE_PASSWORD.finditer(url.get_secret_value()):
            password = found[1] or found[2]
            yield from {password, unquote(password)}
        if password := os.environ.get("PGPASSWORD"):
            yield password
