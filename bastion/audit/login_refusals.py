"""The record of those who were turned away before they had a session. Anyone can cause these, so they are bounded."""

import logging
from collections import Counter
from dataclasses import dataclass

from bastion.audit.logger import AuditLogger, Fields
from bastion.base.clock import Clock
from bastion.policy.snapshot import ActiveConfig
from protocols.contract import Code, Refused
from protocols.transport.throttle import MinuteCounter, origin

FLUSH_SECONDS = 10
# All addresses together may log as much as this many could alone.
_FULL_SOURCES = 20
_MOST_SUMMARIES = 100
_THROTTLED_PER_MINUTE = 5
log = logging.getLogger(__name__)


@dataclass
class _Summary:
    context: Fields
    code: Code
    reason: str
    count: int = 0


class LoginRefusals:
    """The writer of an event, a log line and a metric for each refused login. A flood is logged as counts."""

    def __init__(self, audit: AuditLogger, config: ActiveConfig, clock: Clock) -> None:
        self.counts: Counter[str] = Counter()
        self._audit = audit
        self._config = config
        self._logged = MinuteCounter(clock.monotonic)
        self._summaries: dict[tuple[object, ...], _Summary] = {}

    def turn_away(self, client: str, refusal: Refused) -> None:
        """Records the refusal of someone who has no identity, unless the log has it already."""
        if not refusal.logged:
            self.record({"client": client}, refusal)

    def record(self, context: Fields, refusal: Refused) -> Refused:
        """Strangers and those whose credential is known are counted apart, so that neither can hide the other."""
        code, user, source = refusal.code, context.get("user"), _source_of(str(context["client"]))
        most, key = self._config.settings.server.limits.failures_per_minute, (source, user, code)
        self.counts[code] += 1
        refusal.logged = True
        own = min(most, _THROTTLED_PER_MINUTE) if code == Code.THROTTLED else most
        if self._logged[key] < own and self._logged[bool(user)] < most * _FULL_SOURCES:
            self._logged.add(bool(user))
            self._logged.add(key)
            self._write(context, code, str(refusal))
        else:
            if key not in self._summaries and len(self._summaries) >= _MOST_SUMMARIES:
                key, context, source = ("", None, code), {}, ""
            summary = self._summaries.setdefault(key, _Summary({**context, "client": source}, code, str(refusal)))
            summary.count += 1
        return refusal

    def flush(self) -> None:
        """Call it every `FLUSH_SECONDS`, and before the journal closes."""
        summaries, self._summaries = self._summaries, {}
        for each in summaries.values():
            self._write(each.context, each.code, each.reason, count=each.count)

    def _write(self, context: Fields, code: Code, reason: str, count: int | None = None) -> None:
        reason = self._config.snapshot.redact(str(self._audit.refusal(context, code, reason, count=count)))
        client, times = context["client"] or "other addresses", f", {count} more times" if count else ""
        log.info("turned away %s (%s%s): %s", client, code, times, reason, extra={"code": code, "client": client})


def _source_of(client: str) -> str:
    try:
        return origin(client.rpartition(":")[0].strip("[]"))
    except ValueError:
        return client
