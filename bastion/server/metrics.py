"""Prometheus metrics. No label names a user, a client or a value."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from bastion.gate.gate import Gate
from bastion.services import Services
from protocols.transport.throttle import Throttle

_LAGS = (0.001, 0.005, 0.02, 0.1, 0.5, 2)
# One relay's `unready`, and its `families`: each a name, a help text, a type and samples.
Report = Mapping[str, Any]


class Metrics(Collector):
    """The metrics of one relay."""

    def __init__(self, services: Services, gate: Gate, throttles: Mapping[str, Throttle]) -> None:
        self._throttles = throttles
        self._services = services
        self._gate = gate
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        text = "How late the event loop ran a timer"
        self._lag = Histogram("bastion_loop_lag_seconds", text, buckets=_LAGS, registry=self._registry)

    async def measure_loop_lag(self) -> None:
        began = self._services.clock.monotonic()
        await asyncio.sleep(0.25)
        self._lag.observe(max(self._services.clock.monotonic() - began - 0.25, 0))

    def report(self) -> Report:
        families = [
            (each.name, each.documentation, each.type, [s[:3] for s in each.samples if "_created" not in s.name])
            for each in self._registry.collect()
        ]
        return {"unready": self._services.health.unready, "families": families}

    def collect(self) -> Iterator[Metric]:
        services, health = self._services, self._services.health
        labels = ("type", "protocol", "result")
        yield _counts(CounterMetricFamily, "events", "Events written to the journal", labels, services.audit.counts)
        text = "Personal values in answers that have ended"
        yield _counts(CounterMetricFamily, "values", text, ("kind", "treatment"), services.audit.values)
        yield _counts(GaugeMetricFamily, "sessions", "Open sessions", ("protocol",), self._gate.census())
        yield _counts(CounterMetricFamily, "logins_refused", "Clients turned away", ("code",), services.refusals.counts)
        pending = {(name, "started"): each.held for name, each in self._throttles.items()}
        pending |= {(name, "queued"): each.waiting for name, each in self._throttles.items()}
        text = "Connections that have not logged in"
        yield _counts(GaugeMetricFamily, "pending_logins", text, ("listener", "state"), pending)
        text = "Connectors that are linked to this relay"
        yield _counts(GaugeMetricFamily, "connector_links", text, ("connector",), services.tunnels.counts())
        text = "Sessions that were refused or ended by a limit"
        yield _counts(CounterMetricFamily, "session_limits", text, ("limit",), health.limits_reached)
        backlog, copier = services.storage.recordings.backlog(), services.copier
        for name, text, value in (
            ("leader", "1 in the relay that sends notifications and rechecks directories", services.relays.leads),
            ("enrolled_hosts", "Hosts that have enrolled and are targets", len(services.inventory)),
            ("upload_backlog_bytes", "Recorded on this node, and not yet in the bucket", backlog.size),
            ("upload_backlog_seconds", "The age of the oldest of those bytes", backlog.seconds),
            ("held_actions", "Actions and results that wait for an approver", self._gate.held),
            ("ready", "1 if actions may go ahead", health.unready is None),
            ("database_up", "1 if the database can be read and written", health.is_database_usable),
            ("seal_age_seconds", "Time since this node's journals were last sealed", health.seal_age),
            ("waiting_writes", "Writes that wait for the shared database", copier.waiting if copier else 0),
            ("disk_free_bytes", "Room left beside the state folder", health.room.free),
            ("disk_reserve_bytes", "What is left of the reserve for a full disk", health.room.reserved),
            ("disk_short", "1 while a session that fills the disk is ended", health.room.is_short),
            ("tasks", "Tasks on the event loop", len(asyncio.all_tasks())),
        ):
            yield GaugeMetricFamily(f"bastion_{name}", text, value)


def _counts(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    text: str,
    labels: Sequence[str],
    counts: Mapping[Any, int],
) -> Metric:
    family = kind(f"bastion_{name}", text, labels=labels)
    for key, count in list(counts.items()):
        family.add_metric(key if isinstance(key, tuple) else [key], count)
    return family


class _Node(Collector):
    def __init__(self, reports: Sequence[Report | None]) -> None:
        self._reports = reports

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        answering = {str(number): int(report is not None) for number, report in enumerate(self._reports)}
        yield _counts(GaugeMetricFamily, "worker_up", "1 if the relay answered", ("worker",), answering)
        for number, report in enumerate(self._reports):
            for name, text, kind, samples in report["families"] if report else ():
                family = families.setdefault(name, Metric(name, text, kind))
                for sample, labels, value in samples:
                    family.add_sample(sample, {**labels, "worker": str(number)}, value)
        yield from families.values()


def app(reports: Callable[[], Awaitable[Sequence[Report | None]]]) -> Starlette:
    """The metrics listener's routes, which answer for all the relays of the node."""

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(_Node(await reports())), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def alive(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(request: Request) -> Response:
        reason = next((report["unready"] for report in await reports() if report and report["unready"]), None)
        return PlainTextResponse(f"{reason or 'ok'}\n", 503 if reason else 200)

    return Starlette(routes=[Route("/metrics", metrics), Route("/healthz", alive), Route("/readyz", ready)])
