"""The ledger's clock: the wall clock, except that it never goes back."""

import time

# While the wall clock is behind, deadlines must still come, and the wall clock must catch up.
_SLEW = 0.9


class LedgerClock:
    def __init__(self, not_before_ms: int) -> None:
        self._anchor_ms, self._anchored_at = float(not_before_ms), time.monotonic()

    def now(self) -> int:
        monotonic, wall_ms = time.monotonic(), time.time() * 1000
        self._anchor_ms = max(
            wall_ms, self._anchor_ms + (monotonic - self._anchored_at) * 1000 * _SLEW
        )
        self._anchored_at = monotonic
        return int(self._anchor_ms)
