import asyncio
import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from bastion.approvals.service import ApprovalService
from bastion.approvals.states import Approval
from bastion.audit.subjects import SubjectCollector, SubjectHasher
from bastion.gate import attribution, justification
from bastion.gate.approval_tracker import ApprovalTracker
from bastion.gate.dial import Dialler
from bastion.gate.handles import HandleSigner, SharedSecrets
from bastion.gate.lifetime import SessionLifetime
from bastion.gate.permit import Permit
from bastion.gate.recorder import Recorder
from bastion.gate.result_checks import ResultChecks, Step
from bastion.gate.session_log import SessionLog, action_facts
from bastion.gate.session_masks import SessionMasks
from bastion.gate.session_policy import SessionPolicy
from bastion.gate.write_back.guard import WriteBackGuard
from bastion.policy.access import Access, Decision
from protocols.contract import Action, Code, Outcome, Refused, ResultHandle, SessionView, Upstream, Waiter
from recordings.sanitise import printable


@dataclass(eq=False, repr=False)
class Session:
    """One user's session on one target. Every action of every protocol passes through its `begin`."""

    policy: SessionPolicy
    log: SessionLog
    lifetime: SessionLifetime
    permits: set[Permit]
    secrets: SharedSecrets
    _write_back: WriteBackGuard
    _approvals: ApprovalService
    _dialler: Dialler
    _recorder: Recorder
    _hasher: SubjectHasher

    def __post_init__(self) -> None:
        self.masks = SessionMasks(self.policy, self._write_back)
        self.signer = HandleSigner(self.policy.token_key, self.policy.login.identity, self.policy.access.target)
        self.ended, self.touch, self.log_failure = self.lifetime.ended, self.lifetime.touch, self.log.failure
        self.on_warning: Callable[[str], bool] = lambda message: False
        self.closed = asyncio.Event()
        # A result's tracker lasts for as long as the handler keeps its handle, and so could fetch more of it.
        self._trackers: WeakKeyDictionary[ResultHandle, ApprovalTracker] = WeakKeyDictionary()
        # Cache of the last action's justification, keyed by its decision and the access under which it was made.
        self._justified: tuple[Decision, Access, dict[str, object]] | None = None

    @property
    def view(self) -> SessionView:
        return self.policy.view

    @property
    def approvals(self) -> list[Approval]:
        """The approvals on which an open action or result rests."""
        trackers = (*self._trackers.values(), *(permit.tracker for permit in self.permits))
        return [approval for tracker in trackers for approval in tracker.approvals]

    def refuse(self, code: Code, message: str) -> Refused:
        return self.log.refuse(code, message)

    async def abandon(self, handle: str) -> None:
        await self._approvals.abandon(self.policy.login.user, handle)

    async def dial(self) -> Upstream:
        self.lifetime.check_open()
        # Logging in to a target is a login like any other: the session's start must be on disk first.
        await self.log.sync()
        login, access, target = self.policy.login, self.policy.access, self.policy.target
        backdate = self.policy.config.settings.server.limits.backdate
        # PostgreSQL keeps 63 bytes of the label, which must include the session.
        label = f"{login.user[:38] if access.vocabulary.tabular else login.user} session {self.view.id}"
        try:
            return await self._dialler.dial(access.target, target, access.login, label, backdate, login.identity)
        except Refused as refusal:
            raise self.refuse(refusal.code, str(refusal)) from None

    async def dial_to_cancel(self) -> Upstream:
        self.log.note("cancel")
        return await self._dialler.dial(self.policy.access.target, self.policy.target, self.policy.access.login, "", 0)

    async def begin(self, action: Action, waiter: Waiter) -> Permit:
        self._check_able()
        step = Step(self.log.next_step(), action, waiter, self._tracker_for(action))
        decision = await self._decide(step)
        step.tracker.watch(action, decision)
        if self.policy.access.vocabulary.tabular:
            self.lifetime.relied_on.update(action.pairs)
        recording = self._recorder.name_for(self.policy, action, step.number)
        facts = self._facts(step) | self._allowed_by(action, decision, step.tracker.approvals)
        await self.log.append_or_refuse("action", decision="allow", recording=recording, **facts)
        # From its event on, an action has a permit, so that however this ends, its end is logged too.
        subjects = SubjectCollector(self._hasher)
        checks = ResultChecks(step, self.policy, self.log, self.lifetime, self._write_back, self._recorder, subjects)
        permit = Permit(checks, self._write_back, self._recorder, recording, self.permits.discard)
        self.permits.add(permit)
        try:
            permit.start_recording()
            if not action.read_only:
                await self.log.sync()
            self.lifetime.check_open()
        except BaseException:
            permit.finish(Outcome("failed", reason="it was never forwarded"))
            raise
        return permit

    async def _decide(self, step: Step) -> Decision:
        """Grants and rules, then the write-back guard, then approvals. After any wait the policy is asked again."""
        action, decision = step.action, self.policy.access.decide(step.action)
        for rule in decision.alerts:
            self.log.alert(rule, action, step.number)
        try:
            # Where it would be refused as a leak too, that it would destroy data is the more useful reason.
            if action.writes and (decision.leaks or not decision.refusal):
                await self._write_back.check(action.writes)
                self._check_able()
                decision = self.policy.access.decide(action)
            while not decision.refusal and (rules := step.tracker.unapproved(decision)):
                await step.tracker.hold_action(rules, action, step.number, decision, step.waiter)
                self._check_able()
                decision = self.policy.access.decide(action)
            if decision.refusal:
                raise Refused(Code.DENIED, printable(decision.refusal))
        except Refused as refusal:
            await self._log_refusal(step, decision, refusal)
            raise
        except asyncio.CancelledError:
            why = self.ended.result() if self.ended.done() else "the client left"
            left = Refused(Code.CANCELLED, f"it was still waiting, and never ran: {why}")
            with contextlib.suppress(Refused):
                await self._log_refusal(step, decision, left)
            raise
        return decision

    def _check_able(self) -> None:
        self.lifetime.check_open()
        self.touch()
        if obstacle := self._recorder.health.obstacle:
            raise self.refuse(Code.UNAVAILABLE, f"{obstacle}, so nothing may go ahead")

    def _tracker_for(self, action: Action) -> ApprovalTracker:
        handle = action.result if self.policy.access.rules else None
        tracker = ApprovalTracker(self._approvals, self.policy, self.log, self.lifetime, handle.name if handle else "")
        return self._trackers.setdefault(handle, tracker) if handle else tracker

    async def _log_refusal(self, step: Step, decision: Decision, refusal: Refused) -> None:
        unapproved = step.tracker.unapproved_requests
        facts = {**self._facts(step), **self._justify(decision, (), ()), "approvals": (), "approver": ()}
        facts.update(code=refusal.code, reason=str(refusal), unapproved=unapproved)
        await self.log.append_or_refuse(
            "action", decision="deny", **facts, requests=[each["request"] for each in unapproved]
        )
        with contextlib.suppress(OSError):
            self.log.record_statement(step.number, step.action, refused=self.log.redact(str(refusal)))

    def _facts(self, step: Step) -> dict[str, object]:
        terminal = step.action.terminal
        return {
            "step": step.number,
            **action_facts(step.action),
            "terminal": terminal and [terminal.width, terminal.height],
            "subjects": attribution.asked(step.action, self.policy.config.snapshot, self._hasher),
        }

    def _allowed_by(self, action: Action, decision: Decision, given: Sequence[Approval]) -> dict[str, object]:
        """A read of masked fields names its `reveal` now. Any other action names it at its end, if it revealed any."""
        access, cached = self.policy.access, self._justified
        revealed = action.touches & access.plan.reveal if action.read_only else frozenset()
        if given or revealed or action.filters:
            # A kind that has been revealed since the action was described is covered by that grant.
            revealed |= action.filters & access.plan.reveal
            return self._justify(decision, given, revealed, action.filters - revealed)
        if not (cached and cached[0] is decision and cached[1] is access):
            cached = self._justified = decision, access, self._justify(decision, (), ())
        return cached[2]

    def _justify(
        self, decision: Decision, given: Sequence[Approval], revealed: Collection[str], filtered: Collection[str] = ()
    ) -> dict[str, object]:
        active = self.policy.active_grants
        used = justification.of_grants(decision.grants, active)
        used += justification.revealing(self.policy.revealing, revealed)
        used += justification.filtering(justification.of_grants(self.policy.access.filtering, active), filtered)
        return {
            "grants": list(dict.fromkeys(each.grant.id for each in used)),
            "filtered": sorted(filtered),
            "reveals": [grant.id for grant in self.policy.access.revealing],
            "rules": [*decision.denials, *(rule.id for rule in decision.holds), *decision.alerts],
            **justification.facts(given, used),
        }

    def close(self, reason: str) -> None:
        self.lifetime.end(reason)
        # The latest first, since the earliest may own the recording of the others.
        for permit in sorted(self.permits, key=lambda permit: -permit.number):
            permit.finish(Outcome("interrupted"))
        self.closed.set()
