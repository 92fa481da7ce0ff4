"""When to look at each open handoff again."""

from heapq import heapify, heappop, heappush

_STALE_ENTRIES_MIN = 4096


class Schedule:
    """A handoff may come up early, never late; whoever pops it puts it back if need be."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []
        self._due: dict[str, int] = {}

    def wake_by(self, handoff: str, due: int) -> None:
        if due < self._due.get(handoff, due + 1):
            self._due[handoff] = due
            heappush(self._heap, (due, handoff))

    def forget(self, handoff: str) -> None:
        self._due.pop(handoff, None)
        # Without this, each finished handoff would stay in memory until its deadline.
        if len(self._heap) > 3 * len(self._due) + _STALE_ENTRIES_MIN:
            self._heap = [(due, name) for name, due in self._due.items()]
            heapify(self._heap)

    def next_due(self) -> int | None:
        heap = self._heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else None

    def pop_due(self, until: int) -> str | None:
        due = self.next_due()
        if due is None or due > until:
            return None
        handoff = heappop(self._heap)[1]
        del self._due[handoff]
        return handoff
