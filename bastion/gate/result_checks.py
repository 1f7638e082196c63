"""What every piece of a result passes before it leaves, whether it is a stream, a table or a body."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Self

from bastion.audit.subjects import SubjectCollector
from bastion.gate.approval_tracker import ApprovalTracker, Counting
from bastion.gate.lifetime import SessionLifetime
from bastion.gate.recorder import Recorder
from bastion.gate.session_log import SessionLog
from bastion.gate.session_policy import SessionPolicy
from bastion.gate.write_back.guard import WriteBackGuard
from bastion.masking.fingerprints import ShownMasks
from protocols.contract import Action, Code, Malformed, Outcome, Refused, Waiter, Withheld

logger = logging.getLogger(__name__)
# A long action's subject hashes are logged after so long, or when there are so many. They do not wait for its end.
_SUBJECT_SECONDS = 2
_MOST_HASHES = 20_000


class Step(NamedTuple):
    """One action of a session, with its number there, its waiting client and its approvals."""

    number: int
    action: Action
    waiter: Waiter
    tracker: ApprovalTracker


def by_treatment(found: Mapping[str, int], reveal: frozenset[str]) -> dict[str, object]:
    return {
        "masked": {kind: count for kind, count in found.items() if kind not in reveal},
        "revealed": {kind: count for kind, count in found.items() if kind in reveal},
    }


class ResultChecks:
    """The checks on one action's result. Each piece is masked inside `fail_closed`."""

    def __init__(
        self,
        step: Step,
        policy: SessionPolicy,
        log: SessionLog,
        lifetime: SessionLifetime,
        write_back: WriteBackGuard,
        recorder: Recorder,
        subjects: SubjectCollector,
    ) -> None:
        self.step = step
        self.policy = policy
        self.log = log
        self.subjects = subjects
        self.clock, self.touch = recorder.clock, lifetime.touch
        # The masks under which the action was analysed. A grant that begins meanwhile does not lift them.
        self.masker, self.fields = policy.masker, policy.access.fields
        self.fingerprints = ShownMasks()
        self.withheld: Withheld | None = None
        # Ends the action. It is None once the action has ended.
        self.abort: Callable[[Outcome], None] | None = None
        self.ended = lifetime.ended
        self._lifetime = lifetime
        self._write_back = write_back
        self._health = recorder.health
        self._subjects_logged = self.clock.monotonic()

    def fail_closed(self) -> Self:
        """A context in which, whatever goes wrong in masking or recording, the result stops."""
        return self

    def __enter__(self) -> None:
        # Nothing leaves under files that have been replaced, although a reload judges sessions one at a time.
        if self._lifetime.is_outdated:
            self._lifetime.check_config()
        if self.abort is None or self._lifetime.is_withdrawn:
            raise Refused(Code.ENDED, self.ended.result() if self.ended.done() else "the action is over")

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not isinstance(error, Exception):
            return
        if isinstance(error, OSError):
            code, cause = Code.RECORDING, f"the recording cannot be written ({self._health.recording_failed(error)})"
        elif isinstance(error, Malformed):
            return
        elif isinstance(error, Withheld):
            if not error.logged:
                self.log.refuse(error.code, str(error), self.step.number)
            self.withheld, error.logged = error, True
            return
        else:
            logger.error("masking failed in session %s", self.policy.view.id, exc_info=error)
            code, cause = Code.MASKING, "masking failed"
        refusal = self.log.refuse(code, f"{cause}, so this was stopped")
        if self.abort:
            self.abort(Outcome("failed", reason=str(refusal)))
        raise refusal from None

    async def count(self, rows: Counting, found: Mapping[str, int], columns: Iterable[str] = ()) -> None:
        """Returns when the rules that count rows let this piece leave. Call it only if the tracker has any."""
        try:
            await self.step.tracker.count(rows, self.step.number, self.step.waiter, found, columns)
        except Withheld as refusal:
            self.withheld = refusal
            raise

    async def save_fingerprints(self, found: Iterable[str] = ()) -> None:
        """Saves the fingerprints of masks. A mask is shown only once every node can recognise it in a write."""
        if revealed := self.masker.plan.reveal.intersection(found):
            self.fingerprints.revealed(revealed)
        if self.fingerprints:
            await self._write_back.remember(self.fingerprints, self.step.action)

    @property
    def has_many_subjects(self) -> bool:
        return len(self.subjects) > _MOST_HASHES

    @property
    def has_old_subjects(self) -> bool:
        return bool(self.subjects) and self.clock.monotonic() - self._subjects_logged > _SUBJECT_SECONDS

    def log_subjects(self, found: Mapping[str, int]) -> None:
        self._subjects_logged = self.clock.monotonic()
        facts = by_treatment(found, self.policy.masker.plan.reveal | self.masker.plan.reveal)
        hashes = self.subjects.take(waits=not self.has_many_subjects)
        self.log.note("subjects", step=self.step.number, subjects=hashes, **facts)

    def record(self, **facts: object) -> None:
        self.log.record(self.step.number, **facts)
