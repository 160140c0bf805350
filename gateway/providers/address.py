"""From a `baseUrl` as people write it to the URL of each endpoint."""

import re
from urllib.parse import urlsplit, urlunsplit

from gateway.conversation.wire import Dialect

_FULL_ENDPOINT = re.compile(r"/(chat/completions|messages|responses)$")
_VERSION = re.compile(r"v\d+([a-z]+\d*)?")


def endpoint_url(base_url: str, dialect: Dialect, path: str) -> str:
    """The URL of `path`, such as `chat/completions`. It keeps the base's query but not its login."""
    base = urlsplit(base_url)
    folder, full = _FULL_ENDPOINT.subn("", base.path.rstrip("/"))
    if not full and not _versioned(folder.split("/"), dialect):
        folder += "/v1"
    return urlunsplit((base.scheme, base.netloc.rpartition("@")[2], f"{folder}/{path}", base.query, ""))


def _versioned(segments: list[str], dialect: Dialect) -> bool:
    # As in the SDKs: OpenAI's takes `/v1beta/openai` as it is, and Anthropic's adds to `/v1/team/anthropic`.
    candidates = segments[-1:] if dialect is Dialect.MESSAGES else segments
    return any(map(_VERSION.fullmatch, candidates))


def shown(url: str) -> str:
    """`url` without the parts that may hold a secret."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def doubled_segment(url: str) -> str | None:
    segments = [segment for segment in urlsplit(url).path.split("/") if segment]
    return next((segment for segment in segments if segments.count(segment) > 1), None)
