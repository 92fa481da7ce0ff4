"""When to look at each open handoff again."""

from heapq import heapify, heappop, heappush

_STALE_ENTRIES_MIN = 4096
_FRESH_MAX = 4096
_NEVER = 2**63


class Schedule:
    """A handoff may come up early, never late; whoever pops it puts it back if need be."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []
        self._due: dict[str, int] = {}
        # Most handoffs end long before they are due, and so never enter the heap.
        self._fresh: dict[str, int] = {}
        self._first_fresh = _NEVER

    def wake_by(self, handoff: str, due: int) -> None:
        if due < self._due.get(handoff, _NEVER):
            self._due[handoff] = self._fresh[handoff] = due
            if due < self._first_fresh:
                self._first_fresh = due
            if len(self._fresh) > _FRESH_MAX:
                self._file_fresh()

    def forget(self, handoff: str) -> None:
        self._due.pop(handoff, None)
        if self._fresh.pop(handoff, None) is not None and not self._fresh:
            self._first_fresh = _NEVER

    def next_due(self) -> int | None:
        """Nothing is due before this."""
        heap = self._heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heappop(heap)
        due = min(heap[0][0] if heap else _NEVER, self._first_fresh)
        return None if due == _NEVER else due

    def pop_due(self, until: int) -> str | None:
        if self._first_fresh <= until:
            self._file_fresh()
        due = self.next_due()
        if due is None or due > until:
            return None
        handoff = heappop(self._heap)[1]
        del self._due[handoff]
        return handoff

    def _file_fresh(self) -> None:
        # Without this, each finished handoff would stay in memory until its deadline.
        if len(self._heap) > 3 * len(self._due) + _STALE_ENTRIES_MIN:
            self._heap = [(due, name) for name, due in self._due.items()]
            heapify(self._heap)
        else:
            for name, due in self._fresh.items():
                heappush(self._heap, (due, name))
        self._fresh, self._first_fresh = {}, _NEVER
