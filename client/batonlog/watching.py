"""Following handoffs: by the service's pushes, and by asking, since a push can be lost."""

import asyncio
import time
from contextlib import suppress
from weakref import ref

import msgspec

from batonlog.encoding import from_json
from batonlog.errors import BatonlogError, Pending, Refused, refusal
from batonlog.session import Session
from batonlog_events.facts import OPEN
from batonlog_events.protocol import Change, Push, StandingQuery

_POLL_SECONDS = 0.2
# Where pushes are expected, asking only makes up for a lost one.
_PUSHED_POLL_SECONDS = 2.0
_POLL_COUNT = 1000
_CHANGES_KEPT = 256
_SWEEP_MIN = 256


class Watch:
    """What is known of one handoff. It lives as long as something refers to it."""

    __slots__ = (
        "__weakref__",
        "ask_at",
        "changes",
        "count",
        "error",
        "id",
        "latest",
        "pushed",
        "waiters",
    )

    def __init__(self, handoff_id: str) -> None:
        self.id = handoff_id
        self.latest: Change | None = None
        self.changes: list[Change] = []
        self.count = 0
        self.error: BatonlogError | None = None
        self.pushed = False
        self.ask_at = 0.0
        self.waiters: list[tuple[asyncio.Future[None], bool]] = []

    @property
    def ending(self) -> Change | None:
        return self.latest if self.latest and self.latest.state not in OPEN else None

    def note(self, change: Change) -> None:
        if (latest := self.latest) is not None and (latest.state not in OPEN or latest == change):
            return
        self.latest = change
        self.changes.append(change)
        self.count += 1
        if self.count > _CHANGES_KEPT:
            del self.changes[0]
        if self.waiters:
            self.wake(change.state not in OPEN)

    def wake(self, everyone: bool = True) -> None:
        for future, for_the_end in self.waiters:
            if (everyone or not for_the_end) and not future.done():
                future.set_result(None)


class Watcher:
    def __init__(self, session: Session) -> None:
        self._session, self._loop = session, asyncio.get_running_loop()
        # Swept now and then, which costs a third of what a WeakValueDictionary does.
        self._watches: dict[str, ref[Watch]] = {}
        self._sweep_at = _SWEEP_MIN
        self._awaited: dict[str, Watch] = {}
        self._poller: asyncio.Task[None] | None = None
        self._ask_now = asyncio.Event()
        session.on_push.append(self._on_push)
        session.link.on_connect.append(self._on_connect)

    def watch(self, handoff_id: str) -> Watch:
        if (known := self._watches.get(handoff_id)) and (watch := known()):
            return watch
        if len(self._watches) >= self._sweep_at:
            self._watches = {name: known for name, known in self._watches.items() if known()}
            self._sweep_at = 2 * len(self._watches) + _SWEEP_MIN
        self._watches[handoff_id] = ref(watch := Watch(handoff_id))
        return watch

    def expect_pushes(self, watch: Watch, missed_none: bool) -> None:
        """For a handoff that this session has just offered."""
        watch.pushed = True
        if missed_none:
            watch.ask_at = time.monotonic() + _PUSHED_POLL_SECONDS

    async def wait(self, watch: Watch, for_the_end: bool) -> None:
        waiter = self._loop.create_future(), for_the_end
        watch.waiters.append(waiter)
        self._awaited[watch.id] = watch
        if not watch.ask_at:
            self._ask_now.set()
        if self._poller is None:
            self._poller = asyncio.create_task(self._poll())
        try:
            await waiter[0]
        finally:
            watch.waiters.remove(waiter)
            error = watch.error
            if not watch.waiters:
                del self._awaited[watch.id]
                watch.error = None
        if error is not None:
            raise error

    def close(self, error: BatonlogError) -> None:
        if self._poller is not None:
            self._poller.cancel()
        self._fail(list(self._awaited.values()), error)

    def _on_push(self, push: Push) -> None:
        for change in push.changes:
            if (known := self._watches.get(change.handoff)) and (watch := known()):
                watch.note(change)

    def _on_connect(self) -> None:
        for known in self._watches.values():
            if watch := known():
                watch.ask_at = 0
        self._ask_now.set()

    def _fail(self, watches: list[Watch], error: BatonlogError) -> None:
        for watch in watches:
            if watch.waiters:
                watch.error = error
                watch.wake()

    async def _poll(self) -> None:
        try:
            while self._awaited:
                self._ask_now.clear()
                now = time.monotonic()
                due = [watch for watch in self._awaited.values() if watch.ask_at <= now]
                due.sort(key=lambda watch: watch.ask_at)
                if due:
                    await self._ask(due[:_POLL_COUNT])
                if len(due) <= _POLL_COUNT or due[_POLL_COUNT].ask_at:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS):
                            await self._ask_now.wait()
        finally:
            self._poller = None

    async def _ask(self, watches: list[Watch]) -> None:
        query = msgspec.json.encode(StandingQuery([watch.id for watch in watches]))
        try:
            answer = await self._session.query(query, timeout=5)
        except Pending:
            return
        except Refused as error:
            if len(watches) > 1 and error.code in ("invalid_query", "too_large"):
                await self._ask(watches[::2])
                await self._ask(watches[1::2])
            else:
                self._fail(watches, error)
            return
        except BatonlogError as error:
            self._fail(watches, error)
            return
        now = time.monotonic()
        standing = from_json(answer, list[Change | None], self._session.exact)
        for watch, change in zip(watches, standing, strict=False):
            watch.ask_at = now + (_PUSHED_POLL_SECONDS if watch.pushed else _POLL_SECONDS)
            if change is None:
                message = f"there is no handoff {watch.id!r} that you may see"
                self._fail([watch], refusal("unknown_handoff", message))
            elif (
                change.cause not in ("renewed", "rested")
                or watch.latest is None
                or ((change.state, change.epoch) != (watch.latest.state, watch.latest.epoch))
            ):
                watch.note(change)
