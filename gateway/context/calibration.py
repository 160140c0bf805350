"""From our own count of a view to the provider's."""

from msgspec import Struct

from gateway.cache import Cache

_MODELS = 256
_PRIOR_TOKENS = 200
_MEMORY = 0.9
_RATIOS = (0.5, 4.0)


class Anchor(Struct, frozen=True):
    """One view, as we counted it and as the provider did."""

    counted: int
    reported: int

    @property
    def credible(self) -> bool:
        """Some providers report nothing, and some cut a prompt silently and report what was left."""
        return self.counted > 0 and self.reported >= self.counted * _RATIOS[0]


class Calibration:
    """Learns each model's ratio from growth between turns, so a provider's fixed overhead cannot skew it."""

    def __init__(self) -> None:
        self._growth: Cache[str, tuple[float, float]] = Cache(_MODELS)

    def observe(self, model: str, before: Anchor | None, after: Anchor) -> None:
        if not (before and before.credible and after.credible and after.counted > before.counted):
            return
        counted, reported = self._growth.get(model) or (0, 0)
        counted = counted * _MEMORY + after.counted - before.counted
        reported = reported * _MEMORY + after.reported - before.reported
        self._growth.put(model, (counted, reported))

    def ratio(self, model: str) -> float:
        counted, reported = self._growth.get(model) or (0, 0)
        return bounded((reported + _PRIOR_TOKENS) / (counted + _PRIOR_TOKENS))

    def estimate(self, model: str, counted: int, anchor: Anchor | None) -> int:
        if anchor is None or not anchor.credible:
            return round(counted * self.ratio(model))
        if counted < anchor.counted:
            return round(counted * anchor.reported / anchor.counted)
        return anchor.reported + round((counted - anchor.counted) * self.ratio(model))


def bounded(ratio: float) -> float:
    return min(max(ratio, _RATIOS[0]), _RATIOS[1])
