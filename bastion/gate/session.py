"""One user's stay on one target. Every action of every protocol passes through `begin`."""

import asyncio
import base64
import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, delete, insert, select

from bastion.approvals.states import Approval
from bastion.audit.step_record import StepRecord
from bastion.base.clock import stamp
from bastion.config.http_targets import HttpTarget
from bastion.config.targets import DatabaseTarget, Target, TcpTarget
from bastion.gate import attribution, justification
from bastion.gate.approval_tracker import ApprovalTracker, described
from bastion.gate.bodies import examined
from bastion.gate.handle_signer import HandleSigner
from bastion.gate.lifetime import SessionLifetime
from bastion.gate.parts import Parts
from bastion.gate.permit import Permit, outcome_facts
from bastion.gate.write_back.guard import WriteBackGuard
from bastion.identity.model import Login, hashed
from bastion.policy.access import Access, Decision
from bastion.store.database import StoreError
from bastion.store.tables import cancel_keys
from protocols.contract import Action, FieldMasks, JsonLayout, Outcome, Pair, Refused, ResultHandle, Upstream, Waiter
from protocols.copying import but
from protocols.tasks import Tasks
from recordings import answers
from recordings.sanitise import plain


class Session:
    def __init__(self, parts: Parts, proof: Login, client: str, target: Target, access: Access) -> None:
        self.id = base64.b32encode(os.urandom(10)).decode().lower()
        self.login = access.login
        self.parts = parts
        self.proof = proof
        self.access = access
        self.masker = parts.config.snapshot.engine.masker(access.plan, parts.token_key)
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.on_warning: Callable[[str], bool] = lambda message: False
        self.permits: set[Permit] = set()
        # What is waiting for an approver.
        self.held: list[Action] = []
        self.closing = Tasks()
        self.closed = asyncio.Event()
        self.context = {
            **proof.context(client),
            "target": access.target,
            "protocol": target.protocol,
            "login": access.login,
            "session": self.id,
        }
        self.target = target
        self._steps = 0
        # Of the last action: its decision, access and awake grants, and what its event said of them.
        self._grounds: tuple[object, object, object, dict[str, object]] | None = None
        # Where a session of statements records them all.
        self.answers: answers.AnswerWriter | None = None
        self._began = parts.clock.monotonic()
        # Kept for as long as the handler keeps the result, and so could fetch more of it.
        self._results: WeakKeyDictionary[ResultHandle, ApprovalTracker] = WeakKeyDictionary()
        self.lifetime = SessionLifetime(self)
        self.write_back = WriteBackGuard(self)
        seals = HandleSigner(parts.token_key, proof.identity, access.target)
        self.seal, self.wrap, self.unwrap = seals.tag, seals.wrap, seals.unwrap

    @property
    def minds_objects(self) -> bool:
        return self.access.minds_objects

    @property
    def ruled_paths(self) -> tuple[str, ...]:
        return self.access.ruled_paths

    @property
    def record_limit(self) -> int | None:
        return None if isinstance(self.target, TcpTarget) else self.target.record

    @property
    def approvals(self) -> list[Approval]:
        """Those on which something that is open rests."""
        holds = (*self._results.values(), *(permit.holds for permit in self.permits))
        return [approval for each in holds for approval in each.approvals]

    @property
    def requires_analysis(self) -> bool:
        return self.access.requires_analysis

    @property
    def masked(self) -> bool:
        return bool(self.access.plan.styles or self.access.plan.detect)

    @property
    def fields(self) -> FieldMasks:
        harmless = self.target.harmless if isinstance(self.target, DatabaseTarget) else ()
        return but(self.access.fields, harmless=harmless) if harmless else self.access.fields

    @property
    def ruled(self) -> bool:
        return bool(self.access.rules)

    @property
    def settings(self) -> object:
        return self.target.for_handler if isinstance(self.target, HttpTarget) else None

    @property
    def guarded(self) -> bool:
        return self.write_back.active

    async def has_shown_masks(self) -> bool:
        return await self.write_back.has_shown_masks()

    def stored(self, data: bytes, layout: JsonLayout) -> str:
        return examined(self.parts.config.snapshot, self.access.fields, data, layout)[0]

    def kinds_in(self, data: bytes, layout: JsonLayout) -> frozenset[str]:
        return examined(self.parts.config.snapshot, self.access.fields, data, layout)[1]

    def text(self, text: str) -> str:
        """Nothing is counted or held here, so what a rule would hold is masked even where it is revealed."""
        plan, held = self.masker.plan, {k for r in self.access.rules if r.then != "alert" for k in r.when.returns}
        plan = replace(plan, reveal=plan.reveal - held)
        return self.parts.config.snapshot.engine.masker(plan, self.parts.token_key).text(text)

    def record(self, step: int, **facts: object) -> None:
        """Raises OSError."""
        if self.answers:
            self.answers.write(step, self.parts.clock.monotonic() - self._began, **facts)

    async def share(self, secret: bytes, *, prefix: bytes, size: int) -> bytes:
        key = prefix + os.urandom(size)
        row = {"session": self.id, "target": self.access.target, "login": self.login, "secret": secret}

        def keep(db: Connection) -> None:
            # A key with no random part comes round again when its target restarts.
            db.execute(delete(cancel_keys).filter_by(key=hashed(key)))
            db.execute(insert(cancel_keys).values(key=hashed(key), **row))

        try:
            await self.parts.store.write(keep)
        except StoreError as error:
            raise self.refuse("unavailable", str(error)) from None
        return key

    async def shared(self, key: bytes) -> bytes | None:
        query = select(cancel_keys.c.secret).filter_by(key=hashed(key))
        try:
            secret: bytes | None = await self.parts.store.read(lambda db: db.scalar(query))
        except StoreError as error:
            raise self.refuse("unavailable", str(error)) from None
        return secret

    async def call_off(self, handle: str) -> None:
        await self.parts.approvals.call_off(self.proof.user, handle)

    def allows(self, verb: str, name: str | None = None) -> bool:
        if name is None:
            return verb in self.access.verbs
        return self.access.decide(Action((Pair(verb, name),), "")).refusal is None

    def touch(self) -> None:
        self.lifetime.active = self.parts.clock.monotonic()

    def refuse(self, code: str, message: str, **more: object) -> Refused:
        refusal = self.parts.audit.refusal(self.context, code, message, **more)
        for permit in self.permits if "step" in more else ():
            if permit.step == more["step"]:
                permit.refusal = refusal
        return refusal

    def check_open(self) -> None:
        self.lifetime.check_time()
        if self.ended.done():
            raise Refused("ended", self.ended.result())

    async def dial(self) -> Upstream:
        self.check_open()
        # Logging in to a target is a login like any other: the session's start must be on disk first.
        await self.parts.audit.sync()
        backdate = self.parts.config.settings.server.limits.backdate
        # PostgreSQL keeps 63 bytes of it, which must include the session.
        user = self.proof.user[:38] if self.access.vocabulary.tabular else self.proof.user
        label = f"{user} session {self.id}"
        try:
            dialler, name = self.parts.dialler, self.access.target
            return await dialler.dial(name, self.target, self.login, label, backdate, self.proof.identity)
        except Refused as refusal:
            raise self.refuse(refusal.code, str(refusal)) from None

    async def dial_to_cancel(self) -> Upstream:
        self.parts.audit.note("cancel", self.context)
        return await self.parts.dialler.dial(self.access.target, self.target, self.login, "", 0)

    async def begin(self, action: Action, waiter: Waiter) -> Permit:
        self._check_able()
        self._steps += 1
        step, decision, holds = self._steps, self.access.decide(action), self._holds_for(action)
        for rule in decision.alerts:
            self.alert(rule, action, step)
        try:
            # Where it would be refused as a leak too, that it would destroy data is the more useful reason.
            if action.writes and decision.refusal in (None, action.leak):
                await self.write_back.check(action.writes)
                self._check_able()
                decision = self.access.decide(action)
            while not decision.refusal and (rules := holds.unapproved(decision)):
                await holds.before(rules, action, step, decision, waiter)
                self._check_able()
                decision = self.access.decide(action)
            if decision.refusal:
                raise Refused("denied", plain(decision.refusal))
        except Refused as refusal:
            await self._log_refusal(action, step, decision, holds, refusal)
            raise
        except asyncio.CancelledError:
            why = self.ended.result() if self.ended.done() else "the client left"
            with contextlib.suppress(Refused):
                left = Refused("cancelled", f"it was still waiting, and never ran: {why}")
                await self._log_refusal(action, step, decision, holds, left)
            raise
        holds.watch(action, decision)
        if self.access.vocabulary.tabular:
            self.lifetime.relied_on.update(action.pairs)
        suffix = answers.SUFFIX if self.access.vocabulary.structured and not action.pairs else ".cast"
        recording = f"{stamp(self.parts.clock.now())[:10]}/{self.id}.{step}{suffix}" if action.recorded else None
        facts = self._facts(action, step) | self._allowed_by(action, decision, holds.approvals)
        await self.parts.audit.commit(
            "action", self.context, wait=False, decision="allow", recording=recording, **facts
        )
        # From its event on, an action has a permit, so that however this ends, its end is logged too.
        permit = Permit(self, action, step, recording, holds, waiter)
        self.permits.add(permit)
        try:
            permit.start_recording()
            if not action.reads:
                await self.parts.audit.sync()
            self.check_open()
        except BaseException:
            permit.finish(Outcome("failed", reason="it was never forwarded"))
            raise
        return permit

    def log_failure(self, text: str, outcome: Outcome) -> None:
        self._steps += 1
        step, action, audit = self._steps, Action((), text), self.parts.audit
        facts = outcome_facts(outcome)
        audit.note("action", self.context, step=step, text=text, decision="allow")
        audit.note("action.end", self.context, step=step, **facts)
        with contextlib.suppress(OSError):
            self.record_statement(step, action)
            self.record(step, end=self.parts.config.snapshot.redact(StepRecord({}, facts).summary))

    def _check_able(self) -> None:
        self.check_open()
        self.touch()
        if obstacle := self.parts.health.obstacle:
            raise self.refuse("unavailable", f"{obstacle}, so nothing may go ahead")

    def _holds_for(self, action: Action) -> ApprovalTracker:
        if action.result and self.access.rules:
            return self._results.setdefault(action.result, ApprovalTracker(self, action.result.name))
        return ApprovalTracker(self)

    async def _log_refusal(
        self, action: Action, step: int, decision: Decision, holds: ApprovalTracker, refusal: Refused
    ) -> None:
        facts = {
            **self._facts(action, step),
            **self._on_what_grounds(decision, (), ()),
            "approvals": (),
            "approver": (),
        }
        facts.update(code=refusal.code, reason=str(refusal), unapproved=holds.unapproved_requests)
        facts["requests"] = [each["request"] for each in holds.unapproved_requests]
        await self.parts.audit.commit("action", self.context, wait=False, decision="deny", **facts)
        with contextlib.suppress(OSError):
            self.record_statement(step, action, refused=self.parts.config.snapshot.redact(str(refusal)))

    def _facts(self, action: Action, step: int) -> dict[str, object]:
        return {
            "step": step,
            **described(action),
            "terminal": action.terminal and [action.terminal.width, action.terminal.height],
            "subjects": attribution.asked(action, self.parts.config.snapshot, self.parts.hasher),
        }

    def _allowed_by(self, action: Action, decision: Decision, given: Sequence[Approval]) -> dict[str, object]:
        """What a `reveal` does for anything but a read of masked fields is known only at the action's end."""
        shows = action.touches & self.access.plan.reveal if action.reads else frozenset()
        if given or shows:
            return self._on_what_grounds(decision, given, shows)
        known = self._grounds
        if not (known and known[0] is decision and known[1] is self.access and known[2] is self.lifetime.active_grants):
            known = self._grounds = (
                decision,
                self.access,
                self.lifetime.active_grants,
                self._on_what_grounds(decision, (), ()),
            )
        return known[3]

    @property
    def revealing(self) -> list[justification.Justification]:
        return (
            justification.of_grants(self.access.revealing, self.lifetime.active_grants) if self.access.revealing else []
        )

    def _on_what_grounds(
        self, decision: Decision, given: Sequence[Approval], shows: Collection[str]
    ) -> dict[str, object]:
        used = [
            *justification.of_grants(decision.grants, self.lifetime.active_grants),
            *justification.revealing(self.revealing, shows),
        ]
        return {
            "grants": [ground.grant.id for ground in used],
            "reveals": [grant.id for grant in self.access.revealing],
            "rules": [*decision.denials, *(rule.id for rule in decision.holds), *decision.alerts],
            **justification.facts(given, used),
        }

    def record_statement(self, step: int, action: Action, **more: object) -> None:
        if self.answers:
            files = self.parts.config.snapshot
            statement, *arguments = map(files.redact, (action.text, *action.arguments))
            self.record(step, statement=statement, arguments=arguments, policy=files.version, **more)

    def alert(self, rule: str, action: Action, step: int, **more: object) -> None:
        facts = {"code": "rule", "rules": [rule], "step": step, "text": action.text, **more}
        self.parts.audit.alert(self.context, f"rule {rule} fired", **facts)

    def end(self, reason: str) -> None:
        """Tells the handler to stop, and refuses whatever it asks from now on."""
        if not self.ended.done():
            self.ended.set_result(reason)

    def close(self, reason: str) -> None:
        self.end(reason)
        # The latest first, since the earliest may hold the recording of the others.
        for permit in sorted(self.permits, key=lambda permit: -permit.step):
            permit.finish(Outcome("interrupted"))
        self.closed.set()
