"""One action that the gate has allowed, from its event to the event of its end."""

import asyncio
import builtins
import contextlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from bastion.audit.step_record import StepRecord
from bastion.audit.subjects import SubjectCollector
from bastion.gate import attribution, justification
from bastion.gate.approval_tracker import ApprovalTracker
from bastion.gate.bodies import Bodies, Counting, JsonFilter, TextFilter, json_stream
from bastion.gate.exemptions import Exemptions, passed_unread
from bastion.gate.masked_output import MaskedOutput
from bastion.gate.row_recorder import RowRecorder, by_treatment
from bastion.gate.script import ScriptRecorder, alerting
from bastion.masking import Masker
from bastion.masking.fingerprints import ShownMasks
from bastion.masking.rows import RowMasker
from protocols.contract import (
    Action,
    BodyFilter,
    Cells,
    Column,
    JsonLayout,
    Malformed,
    Outcome,
    Refused,
    UploadGuard,
    Waiter,
    Withheld,
    Write,
)
from recordings import answers
from recordings.cast import CastWriter, Header
from recordings.storage import Sink

if TYPE_CHECKING:
    from bastion.gate.session import Session

log = logging.getLogger(__name__)
_SUBJECT_SECONDS = 2
_MOST_HASHES = 20_000


def outcome_facts(outcome: Outcome) -> dict[str, object]:
    """For the event that ends an action."""
    facts = {key: value for key, value in vars(outcome).items() if value is not None}
    facts["outcome"] = facts.pop("result")
    return facts


class Permit:
    def __init__(
        self,
        session: "Session",
        action: Action,
        step: int,
        recording: str | None,
        holds: ApprovalTracker,
        waiter: Waiter,
    ) -> None:
        self.action = action
        self.holds = holds
        self._waiter = waiter
        # The masks that its statement was read under, which a grant that begins meanwhile does not lift.
        self._masker = session.masker
        self._revealing = session.revealing
        # The latest refusal of a part of it, which need not have ended it.
        self.refusal: Refused | None = None
        self._withheld: Withheld | None = None
        self._counted: Counter[str] | None = None
        self._session = session
        self._parts = session.parts
        self.step = step
        self._recording = recording
        self._sink: Sink | None = None
        self._cast: CastWriter | None = None
        self._answer: MaskedOutput | None = None
        self._script: ScriptRecorder | None = None
        self._size = (action.terminal.width, action.terminal.height) if action.terminal else (80, 24)
        self._table: RowRecorder | None = None
        self._bodies: Bodies | None = None
        self._fields = session.access.fields
        self._finished = False
        self._seen = SubjectCollector(session.parts.hasher)
        self._fingerprints = ShownMasks()
        self._began = self._seen_since = session.parts.clock.monotonic()

    def start_recording(self) -> None:
        with self._guard():
            self._session.record_statement(self.step, self.action)
        if self._recording is None:
            return
        if self._recording.endswith(answers.SUFFIX):
            with self._guard():
                self._sink = self._parts.recordings.create(self._recording)
                self._session.answers = answers.AnswerWriter(self._sink)
            return
        terminal, redact = self.action.terminal, self._parts.config.snapshot.redact
        header = Header(
            *self._size,
            timestamp=int(self._parts.clock.now()),
            term=redact(terminal.kind) if terminal else None,
            command=self.action.command and redact(self.action.command),
            alerts=alerting(self._session, self.action) if terminal else (),
        )
        with self._guard():
            self._sink = self._parts.recordings.create(self._recording)
            self._cast = CastWriter(self._sink, header, terminal=terminal is not None)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        """Whatever goes wrong in masking or recording, the answer stops."""
        if self._finished:
            raise Refused("ended", self._session.ended.result() if self._session.ended.done() else "the action is over")
        try:
            yield
        except OSError as error:
            message = f"the recording cannot be written ({self._parts.health.recording_failed(error)})"
            raise self._stop("recording", message) from None
        except Malformed:
            raise
        except Withheld as refusal:
            if not refusal.logged:
                self._session.refuse(refusal.code, str(refusal), step=self.step)
            self._withheld, refusal.logged = refusal, True
            raise
        except Exception:
            log.exception("masking failed in session %s", self._session.id)
            raise self._stop("masking", "masking failed") from None

    def _stop(self, code: str, cause: str) -> Refused:
        refusal = self._session.refuse(code, f"{cause}, so this was stopped")
        self.finish(Outcome("failed", reason=str(refusal)))
        return refusal

    @property
    def _exemptions(self) -> Exemptions:
        return Exemptions(self._session, self.action, self.step, self.holds)

    @property
    def _flow(self) -> MaskedOutput:
        if self._answer is None:
            self._answer = MaskedOutput(
                self._session.masker,
                self._cast,
                self._parts.clock,
                self._fingerprints,
                self.action,
                began=self._began,
                limit=self._session.record_limit,
                exemptions=self._exemptions,
                redact=lambda text: self._parts.config.snapshot.redact(text),
            )
        return self._answer

    @property
    def needs(self) -> list[Action]:
        """What the policy must go on allowing while this is open."""
        return [self.action, *(self._exemptions.file_needs if self._answer and self._answer.exact else ())]

    async def bytes(self, data: builtins.bytes, *, stderr: bool = False) -> builtins.bytes:
        self._session.touch()
        with self._guard():
            shown = self._flow.feed(data, stderr)
            attribution.in_stream(self._seen, self._flow.identifiers)
        if len(self._seen) > _MOST_HASHES:
            self._log_subjects()
        if self.holds.watched:
            await self._count_values()
        await self._remember()
        return shown

    async def _remember(self, found: Iterable[str] = ()) -> None:
        """A mask is shown only once every node can know it again."""
        if revealed := self._masker.plan.reveal.intersection(found):
            self._fingerprints.revealed(revealed)
        if self._fingerprints:
            await self._session.write_back.remember(self._fingerprints, self.action)

    async def check(self, writes: Sequence[Write]) -> None:
        await self._session.write_back.check_later(writes, self.step)

    def upload(self, place: str) -> UploadGuard:
        return self._session.write_back.upload(place, self.step)

    @property
    def spoiled(self) -> str | None:
        return self._answer.spoiled if self._answer else None

    @property
    def may_withhold(self) -> bool:
        return any(rule.then != "alert" for rule in self.holds.watched.values())

    @property
    def nulled(self) -> Sequence[str]:
        return list(self._table.rows.nulled) if self._table else ()

    async def _count_values(self) -> None:
        """A stream has no rows, so its rules count values, and can only alert."""
        new, self._counted = self._flow.found - (self._counted or Counter()), self._flow.found
        await self.holds.count(lambda kinds: sum(new[kind] for kind in kinds), self.step, self._waiter, self._counted)

    @property
    def flush_timeout(self) -> float | None:
        return self._answer.flush_timeout if self._answer else None

    async def release(self, *, last: bool = False) -> tuple[builtins.bytes, builtins.bytes]:
        with self._guard():
            held = self._flow.release(last)
        await self._remember()
        return held

    async def rows(self, columns: Sequence[Column], cells: Sequence[Cells], count: int) -> Mapping[int, Cells]:
        session = self._session
        with self._guard():
            if self._table is None:
                rows = RowMasker(self._masker, self._masker.redactor, self._fingerprints)
                self._table = RowRecorder(rows, self._masker.plan.reveal, self._record, session.record_limit)
            table = self._table
            shown, stored_cells = table.rows.mask(columns, cells)
        if self.holds.watched:
            holding, names = partial(table.rows.holding, columns=columns, cells=cells), (each.name for each in columns)
            await self._count(holding, table.rows.found, names)
        with self._guard():
            table.keep(columns, stored_cells, count)
            sought = attribution.sought_columns(self.action, self._fields.subjects)
            attribution.in_rows(self._seen, table.rows, columns, cells, sought)
        if len(self._seen) > _MOST_HASHES:
            self._log_subjects()
        await self._remember(table.found)
        return shown

    @property
    def _shared(self) -> Bodies:
        if self._bodies is None:
            limit = self._session.record_limit
            self._bodies = Bodies(self._seen, self._fingerprints, self._guard, self._admit, self._record, limit)
        return self._bodies

    async def _admit(self, records: Counting, found: Counter[str]) -> None:
        self._session.touch()
        if len(self._seen) > _MOST_HASHES:
            self._log_subjects()
        if self.holds.watched:
            await self._count(records, self._shared.found + found)
        await self._remember(found)

    async def _count(self, rows: Counting, found: Mapping[str, int], columns: Iterable[str] = ()) -> None:
        try:
            await self.holds.count(rows, self.step, self._waiter, found, columns)
        except Withheld as refusal:
            self._withheld = refusal
            raise

    def _masker_for(self, outward: bool) -> Masker:
        plan = self._masker.plan
        # A kind that is only counted has no style, and is masked neither way.
        plan = replace(plan, reveal=plan.reveal.difference(kind for kind, _ in plan.styles)) if outward else plan
        return self._parts.config.snapshot.engine.masker(plan, self._parts.token_key) if outward else self._masker

    def json(self, layout: JsonLayout, *, label: str | None = "", outward: bool = False) -> BodyFilter:
        stream = json_stream(self._parts.config.snapshot, self._masker_for(outward), self._fields, layout)
        return JsonFilter(self._shared, stream, label, outward)

    def text(self, *, label: str | None = "", outward: bool = False) -> BodyFilter:
        return TextFilter(self._shared, self._masker_for(outward), label, outward)

    def note(self, label: str, text: str) -> None:
        with self._guard():
            self._shared.record(label, self._parts.config.snapshot.redact(text).rstrip("\n") + "\n")

    def catch_up(self) -> None:
        """Call every second or so. A long action's subjects do not wait for its end."""
        if self._seen and self._parts.clock.monotonic() - self._seen_since > _SUBJECT_SECONDS:
            self._log_subjects()

    def _log_subjects(self) -> None:
        self._seen_since = self._parts.clock.monotonic()
        found = (self._table or self._bodies or self._flow).found
        facts = by_treatment(found, self._session.masker.plan.reveal | self._masker.plan.reveal)
        self._parts.audit.note("subjects", self._session.context, step=self.step, subjects=self._seen.take(), **facts)

    def _record(self, *, columns: Sequence[str] | None = None, **facts: object) -> None:
        if columns is not None:
            facts["columns"] = list(map(self._parts.config.snapshot.redact, columns))
        self._session.record(self.step, **facts)

    def typed(self, data: builtins.bytes) -> None:
        with self._guard():
            self._flow.typed(data)

    def piped(self, data: builtins.bytes, *, last: bool = False) -> None:
        if self.action.script and (data or self._script):
            with self._guard():
                self._script = self._script or ScriptRecorder(self._session, self.action, self.step, self._flow.script)
                self._script.feed(data, last=last)

    def resize(self, width: int, height: int) -> None:
        if (width, height) != self._size:
            self._size = width, height
            # Called where nothing can be raised. A failure finishes the permit, which stops the next output.
            with contextlib.suppress(Refused), self._guard():
                self._flow.resize(width, height)

    def remask(self, masker: Masker) -> None:
        if self._answer:
            self._revealing = list(
                {each.grant.id: each for each in (*self._revealing, *self._session.revealing)}.values()
            )
            with contextlib.suppress(Refused), self._guard():
                self._answer.remask(masker)

    def finish(self, outcome: Outcome) -> None:
        if self._finished:
            return
        self._finished = True
        if outcome.result == "interrupted" and self._session.ended.done():
            outcome = replace(outcome, reason=self._session.ended.result())
        facts = outcome_facts(outcome)
        if self._script:
            with contextlib.suppress(Exception):
                self._script.feed(b"", last=True)
            facts.update(self._script.facts())
        facts |= self._refused(outcome)
        if self._answer:
            # The recording gets the tail that was still held. If masking or the disk has failed, it has no more.
            with contextlib.suppress(Exception):
                self._answer.release(last=True)
            facts = {**self._answer.facts(), **facts}
            if self.holds.watched:
                self._session.closing.start(self._count_values())
        if passed_unread(self.action, outcome):
            facts["unmasked"] = True
        if self._table:
            facts = {**self._table.facts(), **facts}
        if self._bodies and not self._answer:
            facts = {**self._bodies.facts(), **by_treatment(self._bodies.found, self._masker.plan.reveal), **facts}
        if self.holds.watched or self._revealing:
            used = justification.revealing(self._revealing, cast(Mapping[str, int], facts.get("revealed", {})))
            facts |= justification.facts((each for each in self.holds.approvals if each.kind == "result"), used)
            facts["grants"] = [ground.grant.id for ground in used]
        if self._answer:
            attribution.in_stream(self._seen, self._answer.identifiers)
        found, binary = (self._answer.found, self._answer.exact) if self._answer else ((), False)
        attribution.at_end(self._seen, self.action, found, binary=binary)
        facts["subjects"] = self._seen.take()
        if self._sink and not self._cast:
            self._session.answers = None
        is_plain = facts["outcome"] == "ok" and outcome.tag
        with contextlib.suppress(OSError):
            self._record(
                end=outcome.tag if is_plain else self._parts.config.snapshot.redact(StepRecord({}, facts).summary)
            )
        self._session.permits.discard(self)
        if self._sink:
            self._session.closing.start(self._close(self._sink, facts))
        else:
            self._log_end(facts)

    def _refused(self, outcome: Outcome) -> dict[str, object]:
        """What its end says if the client was given the bastion's refusal, whatever the target made of the action."""
        if refusal := self._withheld:
            reason = outcome.reason if str(refusal) in (outcome.reason or "") else str(refusal)
            why = {"reason": reason, "rules": self.holds.withheld_by, "unapproved": self.holds.unapproved_requests}
            return {"outcome": "failed", "withheld": True, "refused": refusal.code, **why}
        return {"refused": self.refusal.code} if self.refusal and str(self.refusal) in (outcome.reason or "") else {}

    async def _close(self, sink: Sink, facts: dict[str, object]) -> None:
        """The hash goes into the log only once the bytes that it covers are on disk."""
        try:
            await asyncio.to_thread(self._cast.close if self._cast else sink.close)
        except OSError as error:
            self._parts.health.recording_failed(error)
        self._log_end({**facts, "recording_size": sink.digest.size, "recording_sha256": sink.digest.sha256})

    def _log_end(self, facts: dict[str, object]) -> None:
        self._parts.audit.note("action.end", self._session.context, step=self.step, recording=self._recording, **facts)
