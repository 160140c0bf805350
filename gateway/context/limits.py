"""How a window is shared out. All figures are in the provider's tokens."""

from msgspec import Struct

from gateway.providers import Target

_RESERVE = 16_000
_CROWDED = 0.7
_WORDS_SHARE = 0.15
_WORDS = 20_000


class Limits(Struct, frozen=True):
    """Past `trigger` a cut is drafted in the background. Past `ceiling` a request waits for one."""

    window: int
    ceiling: int
    trigger: int
    preamble: int
    crowded: bool

    @classmethod
    def of(cls, target: Target, preamble: int, ratio: float, cap: int | None = None) -> "Limits":
        window = target.window
        reserve = target.reserve or min(_RESERVE, window // 4)
        ceiling = window - reserve
        trigger = min(int(ceiling * ratio), cap or window)
        if crowded := preamble > trigger * _CROWDED:
            ceiling = window - min(reserve, max(window - preamble, 0) // 4)
            trigger = max(trigger, preamble + int((ceiling - preamble) * ratio))
        return cls(window, ceiling, trigger, preamble, crowded)

    @property
    def allowance(self) -> int:
        """What a cut may leave beside the preamble: half the room, so that compaction cannot loop."""
        return max(self.trigger - self.preamble, 0) // 2

    @property
    def words(self) -> int:
        return min(int(self.ceiling * _WORDS_SHARE), _WORDS)
