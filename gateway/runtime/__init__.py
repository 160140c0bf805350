"""Turns: routing, dedupe, debounce, lanes, the call to the model, and the housekeeping beside it."""

from gateway.runtime.assembly import Additions, open_runtime
from gateway.runtime.dispatch import Runtime
from gateway.runtime.runs import Run, as_gateway_error

__all__ = ["Additions", "Run", "Runtime", "as_gateway_error", "open_runtime"]
