"""Admits logins to targets, and owns the sessions that result."""

import contextlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row, select

from bastion.config.http_targets import HttpTarget
from bastion.gate.parts import Parts, access_of
from bastion.gate.session import Session
from bastion.identity import bearer
from bastion.identity.model import Login, hashed
from bastion.policy.access import Access
from bastion.store.database import StoreError
from bastion.store.tables import cancel_keys
from protocols.contract import Claim, Refused, Upstream
from protocols.route import Route
from protocols.tasks import Tasks, paced


class Gate:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._sessions: set[Session] = set()
        self._finalisers = Tasks()

    def reachable(self, login: Login) -> list[tuple[str, Access]]:
        """Each target that a login has a grant for, with its protocol."""
        targets = self._parts.config.settings.targets
        found = [(target.protocol, self._access(login, name)) for name, target in sorted(targets.items())]
        return [(protocol, access) for protocol, access in found if access.grants]

    def _access(self, login: Login, name: str) -> Access:
        parts = self._parts
        return access_of(
            parts.config.snapshot, login.user, login.identity.groups, name, parts.approvals.active_grants(login.user)
        )

    async def admit(self, claim: Claim) -> Session:
        proof, parts = claim.proof, self._parts
        assert isinstance(proof, Login)
        if any(grant.on_request for grant in parts.config.snapshot.policy.grants):
            # An approval that was given a moment ago, through another process, counts.
            with contextlib.suppress(StoreError):
                await parts.approvals.poll()
        try:
            session = self._open(claim, proof)
        except Refused as refusal:
            known = claim.target.lower() in parts.config.settings.targets
            raise parts.audit.refusal(
                proof.context(claim.client),
                refusal.code,
                str(refusal),
                target=claim.target.lower() if known else None,
                asked=f"{claim.login}+{claim.target}"[:300] if claim.login else claim.target[:300],
            ) from None
        grants = [grant.id for grant in session.access.grants]
        await parts.audit.commit("session.start", session.context, wait=False, grants=grants)
        self._sessions.add(session)
        self._finalisers.start(self._finalise(session))
        return session

    def _open(self, claim: Claim, proof: Login) -> Session:
        parts, name = self._parts, claim.target.lower()
        files = parts.config.snapshot
        if parts.health.stopping or parts.health.lease_lost:
            raise Refused("unavailable", f"{parts.health.unready}; try again shortly")
        if reason := parts.logins.lapsed(proof):
            raise Refused("expired", reason)
        target = files.settings.targets.get(name)
        if target is None:
            raise Refused("unknown-target", f"there is no target called {name[:200]!r}; `ssh bastion ls` lists yours")
        access = self._access(proof, name)
        if not access.grants:
            advice = access.advice(otherwise="`ssh bastion ls` lists your targets")
            raise Refused("not-granted", f"{proof.user} has no grant for {name}; {advice}")
        if claim.protocol not in (target.protocol, "http" if isinstance(target, HttpTarget) else None):
            how = f"`ssh bastion config {name}` shows how to reach it"
            raise Refused("wrong-protocol", f"{name} speaks {target.protocol}, not {claim.protocol}; {how}")
        chosen = access.under(None if claim.or_default and claim.login not in access.logins else claim.login)
        if not chosen.grants:
            askable = replace(chosen, dormant=tuple(grant for grant in access.dormant if chosen.login in grant.logins))
            advice = askable.advice(otherwise=f"yours have: {', '.join(access.logins)}")
            raise Refused("not-granted", f"no grant for {name} has the login {chosen.login[:200]!r}; {advice}")
        return Session(parts, proof, claim.client, target, chosen)

    async def redeem(self, token: str, protocol: str, route: Route, client: str) -> Claim:
        parts = self._parts
        try:
            if token.count(".") == 2:
                login = await bearer.present(token, parts.config.settings, parts.issuers, parts.clock)
            else:
                login, route = await parts.tokens.present(token, route)
            return Claim(await parts.logins.enter(login, client), client, protocol, route.target, route.login)
        except StoreError as error:
            raise Refused("unavailable", f"nobody can log in just now: {error}") from None

    async def resolve_cancel_key(self, key: bytes) -> tuple[Upstream, bytes] | None:
        parts, query = self._parts, select(cancel_keys).filter_by(key=hashed(key))
        try:
            row = await parts.store.read(lambda db: db.execute(query).first())
            if row:
                await parts.approvals.withdraw(row.session)
        except StoreError:
            return None
        if row is None or (target := parts.config.settings.targets.get(row.target)) is None:
            return None
        parts.audit.note("cancel", {"session": row.session, "target": row.target, "login": row.login})
        return await parts.dialler.dial(row.target, target, row.login, "", 0), row.secret

    def turn_away(self, client: str, refusal: Refused) -> None:
        if not refusal.logged:
            self._parts.audit.refusal({"client": client}, refusal.code, str(refusal))

    async def _finalise(self, session: Session) -> None:
        """However a session ends, this logs it, after the ends of its actions."""
        await session.closed.wait()
        await session.closing.wait()
        self._parts.audit.note("session.end", session.context, reason=session.ended.result())
        self._sessions.discard(session)

    async def sweep(self) -> set[int]:
        """Call every second or so. Returns the `id` of each login that still has a session."""
        staying = set()
        async for session in paced(self._sessions):
            staying.add(id(session.proof))
            session.lifetime.check_time()
            session.lifetime.warn()
            for permit in session.permits:
                permit.catch_up()
        self._parts.fingerprints.save()
        return staying

    def census(self) -> Counter[str]:
        return Counter(session.target.protocol for session in self._sessions)

    @property
    def held(self) -> int:
        return sum(len(session.held) for session in self._sessions)

    def reloaded(self) -> None:
        for session in self._sessions:
            session.lifetime.check_files()

    def hosts_changed(self, names: Collection[str]) -> None:
        for session in self._sessions:
            if session.access.target in names:
                session.lifetime.check_files()

    def grants_changed(self, user: str) -> None:
        for session in self._sessions:
            if session.proof.user.casefold() == user:
                session.lifetime.check_grants()

    def revoke(self, rows: Sequence[Row[Any]]) -> None:
        """Ends the sessions that were killed, or in which something runs on an approval that was taken back."""
        reasons = {(row.kind, row.key): row.reason for row in rows}
        for session in self._sessions if reasons else ():
            approvals = (("request", approval.request) for approval in session.approvals)
            for key in filter(reasons.__contains__, (("session", session.id), *approvals)):
                session.end(reasons[key])

    def end_all(self, reason: str) -> None:
        for session in self._sessions:
            session.end(reason)

    def warn_all(self, message: str) -> None:
        for session in self._sessions:
            session.on_warning(message)

    async def drained(self, seconds: float) -> None:
        await self._finalisers.wait(seconds)

    async def close(self, reason: str) -> None:
        for session in self._sessions:
            session.close(reason)
        await self._finalisers.wait()
