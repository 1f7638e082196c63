import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from bastion.audit.step_record import StepRecord
from bastion.gate import attribution, justification
from bastion.gate.bodies import BodyResult
from bastion.gate.exemptions import passed_unread
from bastion.gate.recorder import Recorder
from bastion.gate.result_checks import ResultChecks
from bastion.gate.row_recorder import RowRecorder
from bastion.gate.session_log import Wording, outcome_facts
from bastion.gate.stream_result import StreamResult
from bastion.gate.write_back.guard import WriteBackGuard
from protocols.contract import Action, Outcome, Refused, UploadGuard, Write
from recordings import statement_log
from recordings.cast import CastWriter
from recordings.storage import RecordingSink

Result = TypeVar("Result", StreamResult, RowRecorder, BodyResult)


class Permit:
    """One action that the gate has allowed. It owns the action's recording and result, and logs its end."""

    def __init__(
        self,
        checks: ResultChecks,
        write_back: WriteBackGuard,
        recorder: Recorder,
        recording: str | None,
        on_finish: Callable[["Permit"], None],
    ) -> None:
        self.number, self.action, _, self.tracker = checks.step
        self._checks = checks
        self._log = checks.log
        self._write_back = write_back
        self._recorder = recorder
        self._recording = recording
        self._on_finish = on_finish
        # The reveals in force when the action began, and those in force at any time since.
        self._revealing = self._ever_revealing = checks.policy.revealing
        self._sink: RecordingSink | None = None
        self._cast: CastWriter | None = None
        self._result: StreamResult | RowRecorder | BodyResult | None = None
        self._began = checks.clock.monotonic()
        checks.abort, checks.log.refusals[self.number] = self.finish, None

    def start_recording(self, wording: Wording) -> None:
        with self._checks.fail_closed():
            self._log.record_statement(self.number, wording)
            if self._recording:
                self._sink = self._recorder.folder.create(self._recording, self._recorder.meter)
                if self._recording.endswith(statement_log.SUFFIX):
                    self._log.statements = statement_log.StatementLogWriter(self._sink)
                else:
                    self._cast = self._recorder.start_cast(
                        self._sink, self._checks.policy, self.action, wording.command
                    )

    @property
    def stream(self) -> StreamResult:
        self._result = self._result or StreamResult(self._checks, self._cast, self._began)
        return self._result_as(StreamResult)

    @property
    def table(self) -> RowRecorder:
        self._result = self._result or RowRecorder(self._checks)
        return self._result_as(RowRecorder)

    @property
    def body(self) -> BodyResult:
        self._result = self._result or BodyResult(self._checks)
        return self._result_as(BodyResult)

    def _result_as(self, kind: type[Result]) -> Result:
        if not isinstance(self._result, kind):
            raise TypeError("a permit hands out only one of a stream, a table and a body")
        return self._result

    @property
    def may_withhold(self) -> bool:
        return any(rule.then != "alert" for rule in self.tracker.watched.values())

    async def check(self, writes: Sequence[Write]) -> None:
        await self._write_back.check_later(writes, self.number)

    def upload(self, place: str) -> UploadGuard:
        return self._write_back.upload(place, self.number)

    @property
    def needs(self) -> list[Action]:
        return [self.action, *(self._result.needs if isinstance(self._result, StreamResult) else ())]

    def remask(self) -> None:
        if isinstance(self._result, StreamResult):
            self._result.remask()

    def note_reveals(self) -> None:
        both = (*self._ever_revealing, *self._checks.policy.revealing)
        self._ever_revealing = list({(each.grant.id, each.approval): each for each in both}.values())

    def log_old_subjects(self) -> None:
        """Call it every second or so."""
        if self._result and self._checks.has_old_subjects:
            self._checks.log_subjects(self._result.found)

    def finish(self, outcome: Outcome) -> None:
        checks, ended = self._checks, self._checks.ended
        if checks.abort is None:
            return
        checks.abort = None
        if outcome.result == "interrupted" and ended.done():
            outcome = replace(outcome, reason=ended.result())
        facts = (self._result.finish() if self._result else {}) | outcome_facts(outcome) | self._refused(outcome)
        if passed_unread(self.action, outcome):
            facts["unmasked"] = True
        # A stream is masked as the policy is at each moment. Any other result keeps the masks that it began with.
        revealing = self._ever_revealing if isinstance(self._result, StreamResult) else self._revealing
        if self.tracker.watched or revealing:
            used = justification.revealing(revealing, cast(Mapping[str, int], facts.get("revealed", {})))
            facts |= justification.facts((each for each in self.tracker.approvals if each.kind == "result"), used)
            facts["grants"] = list(dict.fromkeys(each.grant.id for each in used))
        attribution.at_end(checks.subjects, self.action)
        facts["subjects"] = checks.subjects.take()
        if self._sink and not self._cast:
            self._log.end_statements()
        is_plain = facts["outcome"] == "ok" and (
            outcome.tag or not (outcome.reason or outcome.sqlstate or outcome.message)
        )
        with contextlib.suppress(OSError):
            end = (outcome.tag or "ok") if is_plain else self._log.redact(StepRecord({}, facts).summary)
            self._log.record(self.number, end=end)
        self._on_finish(self)
        if self._sink or self._behind:
            self._log.closing.start(self._close(self._sink, facts))
        else:
            self._log_end(facts)

    def _refused(self, outcome: Outcome) -> dict[str, object]:
        """The facts of an end at which the client got the bastion's refusal, whatever the target made of the action."""
        partial: Refused | None = self._log.refusals.pop(self.number)
        if refusal := self._checks.withheld:
            reason = outcome.reason if str(refusal) in (outcome.reason or "") else str(refusal)
            why = {"reason": reason, "rules": self.tracker.withheld_by, "unapproved": self.tracker.unapproved_requests}
            return {"outcome": "failed", "withheld": True, "refused": refusal.code, **why}
        return {"refused": partial.code} if partial and str(partial) in (outcome.reason or "") else {}

    @property
    def _behind(self) -> StreamResult | None:
        return self._result if isinstance(self._result, StreamResult) and self._result.is_behind else None

    async def _close(self, sink: RecordingSink | None, facts: dict[str, object]) -> None:
        if result := self._behind:
            facts |= await result.catch_up()
        self._log_end(facts | (await self._recorder.close(sink, self._cast) if sink else {}))

    def _log_end(self, facts: dict[str, object]) -> None:
        self._log.note("action.end", step=self.number, recording=self._recording, **facts)
