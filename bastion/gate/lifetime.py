"""How long a session may go on: while its login, its grants and the policy still stand behind it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from bastion.base.clock import spell
from bastion.gate.parts import access_of
from bastion.policy.access import Access
from protocols.contract import Pair

if TYPE_CHECKING:
    from bastion.gate.session import Session

# So many seconds before the end, the user is told. A program that runs statements is told only once.
WARNINGS = (10, 60, 300)
_PROGRAM_WARNINGS = (60,)
_RUNNING = "the policy changed, or a grant ended, while a statement or request was running"


class SessionLifetime:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._parts = session.parts
        self.active = session.parts.clock.monotonic()
        self.active_grants = session.parts.approvals.active_grants(session.proof.user)
        # What a database session has done. Its transaction may still hold the locks and the changes.
        self.relied_on: set[Pair] = set()
        self._warned: set[tuple[str, int]] = set()

    def check_time(self) -> None:
        session, clock, idle = self._session, self._parts.clock, self._parts.config.settings.server.limits.idle
        if reason := session.proof.standing.revoked:
            session.end(reason)
        if session.held:
            self.active = clock.monotonic()
        if idle and clock.monotonic() - self.active > idle:
            session.end(f"the session was idle for longer than the limit of {spell(idle)} (limits.idle)")
        if self.active_grants and any(clock.left(each.deadline) <= 0 for each in self.active_grants.values()):
            self.check_grants()
        if clock.left(session.proof.deadline) <= 0:
            self._narrow(session.access, self._parts.logins.lapsed(session.proof) or "your login has expired")

    def check_grants(self) -> None:
        """After one that was asked for has begun or ended."""
        before, self.active_grants = self.active_grants, self._parts.approvals.active_grants(self._session.proof.user)
        self.check_files(f"your grant {', '.join(sorted(before.keys() - self.active_grants.keys()))} has ended")

    def check_files(self, reason: str = "the policy has changed and no longer allows this session") -> None:
        session, files, name = self._session, self._parts.config.snapshot, self._session.access.target
        target, who = files.settings.targets.get(name), session.proof.identity
        if withdrawn := self._parts.logins.withdrawn(who):
            session.end(withdrawn)
        elif target is None or target.protocol != session.target.protocol:
            session.end(f"{name} is no longer a target")
        elif getattr(target, "principal", None) != getattr(session.target, "principal", None):
            session.end(f"{name} is now another host")
        else:
            access = access_of(files, who.user, who.groups, name, self.active_grants).under(session.login)
            self._remask(access)
            session.target = target
            self._narrow(access, reason)

    def _remask(self, new: Access) -> None:
        """A statement was read under the old masks. It may finish under them only if they hide no less."""
        session, old = self._session, self._session.access
        same = replace(new.plan, reveal=old.plan.reveal) == old.plan
        same &= replace(new.fields, revealed=old.fields.revealed, subjects=old.fields.subjects) == old.fields
        stricter = not (same and old.plan.reveal <= new.plan.reveal) or (
            new.requires_analysis and not old.requires_analysis
        )
        if new.plan != old.plan:
            session.masker = self._parts.config.snapshot.engine.masker(new.plan, self._parts.token_key)
            for permit in list(session.permits):
                permit.remask(session.masker)
        actions = (*session.held, *(permit.action for permit in session.permits))
        if stricter and new.vocabulary.structured and any(action.command or action.pairs for action in actions):
            session.end(_RUNNING)

    def _narrow(self, access: Access, reason: str) -> None:
        """Goes on under the grants that still hold, if they cover everything that is open."""
        session = self._session
        session.access = access = access.outlasting(-self._parts.clock.left(session.proof.deadline))
        if not self._suffices(access):
            session.end(reason)

    def _suffices(self, access: Access) -> bool:
        needed = (action for permit in self._session.permits for action in permit.needs)
        covered = bool(access.grants) and all(map(access.covers, self.relied_on))
        return covered and not any(access.decide(action).refusal for action in needed)

    def warn(self) -> None:
        """Call every second or so."""
        session, clock = self._session, self._parts.clock
        login, access = clock.left(session.proof.deadline), session.access
        if login > WARNINGS[-1] and not self.active_grants:
            return
        ends = {grant.id: (login + grant.outlast_login, "your login") for grant in access.grants}
        for name in ends.keys() & self.active_grants.keys():
            ends[name] = min(ends[name], (clock.left(self.active_grants[name].deadline), f"your grant {name}"))
        for left, what in sorted(end for end in ends.values() if end[0] <= WARNINGS[-1]):
            rest = replace(access, grants=tuple(grant for grant in access.grants if ends[grant.id][0] > left))
            if not self._suffices(rest):
                marks = _PROGRAM_WARNINGS if access.vocabulary.tabular else WARNINGS
                mark = next((mark for mark in marks if left <= mark), 0)
                text = f"this session ends in {spell(max(left, 1))}, when {what} expires"
                if mark and (what, mark) not in self._warned and session.on_warning(text):
                    self._warned.add((what, mark))
                return
