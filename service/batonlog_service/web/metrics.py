"""Prometheus metrics. Their labels are the service's own words, never an agent's."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from batonlog_events.ledger import SERVICE, Head, LedgerDamaged, Record, read_record
from batonlog_service.broker.jetstream import JetStream
from batonlog_service.broker.ledger_feed import LedgerFeed
from batonlog_service.health import Health

log = logging.getLogger("batonlog")

# What a scrape has not counted by then is in the next one.
_PATIENCE_SECONDS = 1.0


class VerdictCounts:
    """Read from the ledger at each scrape, from the first on, so they cost the leader nothing."""

    def __init__(self, jetstream: JetStream, stream: str) -> None:
        self._jetstream, self._stream = jetstream, stream
        self._counted: Head | None = None
        self._counting: asyncio.Task[None] | None = None
        self.verdicts: Counter[tuple[str, str]] = Counter({("applied", "ok"): 0})
        self.timers = 0

    async def count_up_to(self, end: Head) -> None:
        self._counted = self._counted or end
        if self._counted.number < end.number:
            if self._counting is None or self._counting.done():
                self._counting = asyncio.create_task(self._count(self._counted, end))
            await asyncio.wait([self._counting], timeout=_PATIENCE_SECONDS)

    async def _count(self, head: Head, end: Head) -> None:
        try:
            async with LedgerFeed(self._jetstream, self._stream, head.number) as feed:
                while head.number < end.number:
                    for data in await feed.take():
                        record, head = read_record(data, head, service_key=None)
                        self._add(record)
                        self._counted = head
                    await asyncio.sleep(0)
        except LedgerDamaged as error:
            self._counted = None
            log.warning("verdicts are counted anew from the next scrape: %s", error)

    def _add(self, record: Record) -> None:
        for _, author, entry in record.authored():
            verdict = entry.verdict
            if author != SERVICE or entry.type == "unreadable":
                outcome = "duplicate" if verdict.duplicate else verdict.outcome
                self.verdicts[outcome, verdict.code] += 1
            elif entry.type == "timer":
                self.timers += 1


@dataclass
class Metrics:
    health: Health
    counts: VerdictCounts

    def collect(self) -> Iterator[Metric]:
        for name, value, meaning in self._gauges():
            yield GaugeMetricFamily(f"batonlog_{name}", meaning, value)
        leading = GaugeMetricFamily(
            "batonlog_aggregator_leads", "1 for the leader, 0 for a standby.", labels=["name"]
        )
        lag = GaugeMetricFamily(
            "batonlog_aggregator_lag_records", "How far it is behind the ledger.", labels=["name"]
        )
        end = max((report.head.number for report in self.health.aggregators), default=0)
        for name, report in {report.name: report for report in self.health.aggregators}.items():
            leading.add_metric([name], report.leads)
            lag.add_metric([name], end - report.head.number)
        verdicts = CounterMetricFamily(
            "batonlog_verdicts", "Verdicts given.", labels=["outcome", "code"]
        )
        for labels, count in sorted(self.counts.verdicts.items()):
            verdicts.add_metric(labels, count)
        yield from (leading, lag, verdicts)
        yield CounterMetricFamily("batonlog_timers", "Timers that fired.", self.counts.timers)
        if leader := self.health.leader:
            meaning = "Halted intakes that this leader has replaced."
            yield CounterMetricFamily(
                "batonlog_intake_replacements", meaning, leader.intake_replacements
            )

    def _gauges(self) -> Iterator[tuple[str, float, str]]:
        health, leader = self.health, self.health.leader
        yield "ready", health.is_ready, "1 if an event sent now would get a verdict."
        yield "broker_up", health.broker, "1 if the broker can be reached."
        yield "projector_up", health.projected is not None, "1 if a projector answers."
        if leader is None or (status := leader.status) is None:
            return
        yield "ledger_records", leader.head.number, "Records in the ledger."
        yield "ledger_events", leader.head.seq, "Entries in the ledger."
        yield "append_wait_seconds", leader.appending_ms / 1000, "Age of the append in flight."
        yield "intake_lag_messages", leader.intake_waiting, "Messages stored but not decided."
        yield "flooding_agents", leader.flooding_agents, "Agents whom others now go before."
        yield "agents", status.agents, "Agents that are not revoked."
        yield "handoffs_open", status.open_handoffs, "Handoffs that have not ended."
        yield "handoffs_overdue", status.overdue, "Open handoffs past a deadline."
        yield "effects_in_doubt", status.effects_in_doubt, "Effects with no result and no holder."
        yield "approvals_pending", status.pending_approvals, "Effects that await an approval."
        yield "scrub_timestamp_seconds", leader.scrubbed_at, "When the ledger was last read whole."
        if health.projected is not None:
            behind = max(0, leader.head.seq - health.projected)
            yield "projector_lag_events", behind, "Entries that a projector does not have yet."
