"""What a provider's overflow error teaches, so that the next attempt is smaller."""

from msgspec import Struct
from msgspec.structs import replace

from gateway.context.calibration import Anchor
from gateway.context.view import View
from gateway.conversation.errors import Fault, GatewayError
from gateway.providers import Target

_STEP_DOWN = 0.9


class Lesson(Struct, frozen=True):
    """A `guessed` window is worth remembering only once a request has fitted it."""

    target: Target
    anchor: Anchor | None = None
    guessed: bool = False


def lesson(view: View, error: GatewayError) -> Lesson:
    target, window = view.target, error.window
    anchor = Anchor(view.counted, error.tokens) if error.tokens else view.anchor
    tokens = error.tokens or view.tokens
    if window and window < target.window:
        return Lesson(_narrowed(target, window), anchor)
    if error.tokens and error.tokens > view.limits.ceiling >= view.tokens:
        return Lesson(target, anchor)
    if window and not error.tokens:
        return Lesson(target, Anchor(view.counted, max(tokens, target.window)))
    narrower = _narrowed(target, int(min(tokens, target.window) * _STEP_DOWN))
    return Lesson(narrower, anchor, guessed=error.fault is Fault.OVERFLOW and not window)


def _narrowed(target: Target, window: int) -> Target:
    reserve = target.reserve and max(target.reserve * window // target.window, 1)
    return replace(target, window=window, reserve=reserve)
