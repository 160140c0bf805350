"""The limit on nested JSON. Python's own depends on its version, and on how deep the stack is already."""

from itertools import accumulate

from msgspec import Raw

from gateway.conversation.errors import Fault, GatewayError

_DEEPEST = 128
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_FILLING = bytes(set(range(256)) - set(b'[{]}"'))


def check_nesting(document: bytes | Raw) -> None:
    """Blocks. Nothing is decoded: each bracket outside a string becomes a signed byte, to be summed."""
    unescaped = bytes(document).replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_AS_STEPS, _FILLING)
    if marks.count(1) <= _DEEPEST:
        return
    steps = memoryview(b"".join(marks.split(b'"')[::2])).cast("b")
    if max(accumulate(steps, initial=0)) > _DEEPEST:
        raise GatewayError(
            Fault.BAD_REQUEST, f"The JSON is nested too deeply: over {_DEEPEST} levels. Flatten it."
        )
