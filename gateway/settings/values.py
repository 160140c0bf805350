"""Kinds of value that several settings share."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr


def _credential(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not text:
        raise ValueError("is blank. Fill it in, or leave it out if none is needed")
    if not (text.isascii() and text.isprintable()):
        raise ValueError(
            "holds a character that an HTTP header cannot carry, such as a curly quote, "
            "an invisible space or a line break. Copy it again"
        )
    return SecretStr(text)


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("is not a header name. Use letters, digits and hyphens, with no colon")
    return name


def _url(text: str) -> str:
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in text
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("should be an http:// or https:// URL, such as https://api.openai.com/v1")
    return text


Milliseconds = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Credential = Annotated[SecretStr, AfterValidator(_credential)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
Url = Annotated[str, AfterValidator(_url)]
