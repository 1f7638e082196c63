import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from bastion.audit import event
from bastion.audit.journal import Journal, JournalError
from bastion.base.clock import Clock
from bastion.policy.snapshot import ActiveConfig
from protocols.contract import Code, Refused
from recordings.sanitise import printable

log = logging.getLogger(__name__)
Fields = Mapping[str, object]


class AuditLogger:
    """The writer of this process's events into its journal. It masks every field that is not in `event.SAFE`."""

    def __init__(self, journal: Journal, config: ActiveConfig, clock: Clock) -> None:
        self.journal = journal
        self._config = config
        self._clock = clock
        # For the metrics: events by type, protocol and result, and values by kind and treatment.
        self.counts: Counter[tuple[object, ...]] = Counter()
        self.values: Counter[tuple[str, str]] = Counter()

    async def commit(self, kind: str, context: Fields, *, wait: bool = True, **fields: object) -> None:
        """Logs what is about to happen, or raises Refused. With `wait`, it returns once the event is on disk."""
        try:
            self.journal.append(self.encode(kind, context, fields))
        except JournalError as error:
            raise _unwritable(error) from None
        if wait:
            await self.sync()

    async def sync(self) -> None:
        try:
            await self.journal.sync()
        except JournalError as error:
            raise _unwritable(error) from None

    def note(self, kind: str, context: Fields, **fields: object) -> None:
        """Logs what has already happened. While the journal is down, the event waits in memory."""
        self.journal.keep(self.encode(kind, context, fields))

    def refusal(self, context: Fields, code: Code, message: str, **fields: object) -> Refused:
        """Logs a refusal, and returns it to be raised."""
        message = printable(message[:2000])
        # With the journal down, refusals are all there is, and anyone could fill memory with them.
        if self.journal.failure:
            log.warning("refused (%s) while the journal is down: %s", code, context.get("client"))
        else:
            self.note("refusal", context, decision="deny", code=code, reason=message, **fields)
        refusal = Refused(code, message)
        refusal.logged = True
        return refusal

    def alert(self, context: Fields, reason: str, **fields: object) -> None:
        self.note("alert", context, reason=reason, **fields)
        details = {"code": fields.get("code"), **{key: context.get(key) for key in ("session", "client", "target")}}
        where = ", ".join(f"{key} {details[key]}" for key in ("session", "client") if details[key])
        log.warning("alert: %s%s", reason, where and f" ({where})", extra=details)

    def encode(self, kind: str, context: Fields, fields: Fields) -> bytes:
        snapshot = self._config.snapshot
        merged: dict[str, Any] = {**context, **fields}
        merged.setdefault("policy", snapshot.version)
        for key in merged.keys() - event.SAFE:
            if key == "text" and isinstance(merged[key], str):
                merged[key] = snapshot.redact_action(merged[key], merged.get("target"))
            elif merged[key]:
                merged[key] = masked(merged[key], snapshot.redact)
        result = merged.get("code") or merged.get("decision") or merged.get("outcome") or ""
        self.counts[kind, merged.get("protocol") or "", result] += 1
        for treatment in ("masked", "revealed") if kind == "action.end" else ():
            for what, count in merged.get(treatment, {}).items():
                self.values[what, treatment] += count
        return event.encode_unmasked(kind, self._clock.now(), merged)


def _unwritable(error: JournalError) -> Refused:
    return Refused(Code.AUDIT, f"the audit log cannot be written ({error}), so nothing may go ahead")


def masked(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: masked(item, redact) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [masked(item, redact) for item in value]
    return value
