"""The bodies that OpenAI's two dialects have in common."""

from collections.abc import Iterable

from msgspec import json

from gateway.conversation.errors import Fault, GatewayError
from gateway.dialects.native import Json

_KINDS = {
    Fault.OVERFLOW: ("invalid_request_error", "context_length_exceeded"),
    Fault.UNAUTHORIZED: ("authentication_error", "invalid_api_key"),
    Fault.FORBIDDEN: ("permission_error", "forbidden"),
    Fault.RATE_LIMITED: ("rate_limit_error", "rate_limit_exceeded"),
}


def error_object(error: GatewayError) -> Json:
    general = "invalid_request_error" if error.status < 500 else "server_error"
    kind, code = _KINDS.get(error.fault, (general, error.fault.value))
    return {"message": error.message, "type": kind, "param": None, "code": code}


def listing(models: Iterable[str]) -> bytes:
    data = [{"id": model, "object": "model", "created": 0, "owned_by": "clawgate"} for model in models]
    return json.encode({"object": "list", "data": data})
