import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bastion.audit import event
from bastion.audit.journal import Draft, Journal, JournalError
from bastion.base.clock import Clock
from bastion.policy.snapshot import ActiveConfig, ConfigSnapshot
from protocols.contract import Code, Refused
from protocols.transport.pacing import in_thread
from recordings.sanitise import printable

log = logging.getLogger(__name__)
Fields = Mapping[str, object]


class SharedFields(dict[str, object]):
    """Fields that many events have, and that never change. They are masked and encoded once for each snapshot."""

    encoded: tuple[ConfigSnapshot, bytes] | None = None


class Redacted(str):
    """A user's text that has been masked for the log already."""

    __slots__ = ()


@dataclass(frozen=True)
class DraftEvent:
    """A long event that is ready to be appended. It serves only if it is still what would be logged."""

    made_from: tuple[str, Fields, Fields]
    snapshot: ConfigSnapshot
    masked: Fields
    body: bytes
    file: Draft | None


class AuditLogger:
    """The writer of this process's events into its journal. It masks every field that is not in `event.SAFE`."""

    def __init__(self, journal: Journal, config: ActiveConfig, clock: Clock) -> None:
        self.journal = journal
        self._config = config
        self._clock = clock
        # For the metrics: events by type, protocol and result, and values by kind and treatment.
        self.counts: Counter[tuple[object, ...]] = Counter()
        self.values: Counter[tuple[str, str]] = Counter()
        # While this is set, logins and refusals must not use up what is left of the disk's reserve.
        self.is_out_of_room = False

    async def commit(self, kind: str, context: Fields, **fields: object) -> None:
        """Logs what is about to happen, or raises Refused. It returns once the event is on disk."""
        if self.is_out_of_room and kind != "policy":
            raise _unwritable(JournalError("No space left on device"))
        self.append(kind, context, fields)
        await self.sync()

    async def draft(self, kind: str, context: Fields, fields: Fields) -> DraftEvent:
        """Does in a thread the work of appending an event of megabytes. It logs nothing."""
        snapshot, now, (own, shared) = self._config.snapshot, self._clock.now(), self._mask(context, fields)

        def write() -> DraftEvent:
            body = event.encode_unmasked(kind, now, own, None, shared)
            return DraftEvent((kind, context, fields), snapshot, own, body, self.journal.draft(body))

        return await in_thread(write)

    def append(self, kind: str, context: Fields, fields: Fields, draft: DraftEvent | None = None) -> bytes:
        """Is like `commit`, but does not wait for the disk. It returns the event as the journal has it."""
        try:
            if draft and draft.snapshot is self._config.snapshot and draft.made_from == (kind, context, fields):
                self._count(kind, context, draft.masked)
                self.journal.append(body := draft.body, draft.file)
            else:
                if draft and draft.file:
                    draft.file.discard()
                self.journal.append(body := self.encode(kind, context, fields))
        except JournalError as error:
            raise _unwritable(error) from None
        return body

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
        if self.journal.failure or self.is_out_of_room:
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
        own, shared = self._mask(context, fields)
        self._count(kind, context, own)
        return event.encode_unmasked(kind, self._clock.now(), own, None, shared)

    def _mask(self, context: Fields, fields: Fields) -> tuple[Fields, bytes]:
        """The event's own fields, and those that it shares, which are encoded."""
        snapshot, target = self._config.snapshot, fields.get("target") or context.get("target")
        if isinstance(context, SharedFields) and "policy" not in fields and context.keys().isdisjoint(fields):
            if context.encoded is None or context.encoded[0] is not snapshot:
                constant = _redacted({"policy": snapshot.version, **context}, snapshot, target)
                context.encoded = snapshot, event.members(constant)
            return _redacted(fields, snapshot, target), context.encoded[1]
        return _redacted({"policy": snapshot.version, **context, **fields}, snapshot, target), b""

    def _count(self, kind: str, context: Fields, own: Mapping[str, Any]) -> None:
        result = own.get("code") or own.get("decision") or own.get("outcome") or context.get("decision") or ""
        self.counts[kind, own.get("protocol") or context.get("protocol") or "", result] += 1
        for treatment in ("masked", "revealed") if kind == "action.end" else ():
            for what, count in (own.get(treatment) or {}).items():
                self.values[what, treatment] += count


class ReadOnlyLogger(AuditLogger):
    """The logger of a command in a read-only state folder. It lets evidence be read unlogged, and nothing else."""

    _READING = ("export", "replay", "report", "search", "subject", "watch")

    async def commit(self, kind: str, context: Fields, **fields: object) -> None:
        if kind not in self._READING:
            raise _unwritable(JournalError("the state folder is read-only"))

    def note(self, kind: str, context: Fields, **fields: object) -> None:
        pass


def _redacted(fields: Fields, snapshot: ConfigSnapshot, target: object) -> Fields:
    if event.SAFE.issuperset(fields):
        return fields
    redacted = dict(fields)
    for key, value in fields.items():
        if value and key not in event.SAFE and type(value) is not Redacted:
            is_text = key == "text" and isinstance(value, str)
            redacted[key] = snapshot.redact_action(str(value), target) if is_text else masked(value, snapshot.redact)
    return redacted


def _unwritable(error: JournalError) -> Refused:
    return Refused(Code.AUDIT, f"the audit log cannot be written ({error}), so nothing may go ahead")


def masked(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return value if type(value) is Redacted else redact(value)
    if isinstance(value, dict):
        return {key: masked(item, redact) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [masked(item, redact) for item in value]
    return value
