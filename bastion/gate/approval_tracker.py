"""The rules that make one action, or its result over all its fetches, wait for a person."""

import contextlib
import hmac
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import select

from bastion.approvals import tallies
from bastion.approvals.service import NotApproved
from bastion.approvals.states import Approval, Kind, RequestDraft
from bastion.audit.logger import masked
from bastion.base.clock import spell
from bastion.gate import justification
from bastion.policy.access import Decision
from bastion.policy.model import Rule
from bastion.store.database import StoreError
from bastion.store.tables import requests
from protocols.contract import Action, Refused, Waiter, Withheld
from protocols.copying import but
from recordings.sanitise import plain

if TYPE_CHECKING:
    from bastion.gate.session import Session

# An approver must be able to read all of what they approve.
LONGEST_HELD = 1 << 20
_QUOTED = 120


def described(action: Action) -> dict[str, object]:
    """For its event, and for an approver. It is not yet masked."""
    return {
        "text": action.text,
        "pairs": [{key: value for key, value in vars(pair).items() if value} for pair in action.pairs],
        "arguments": action.arguments,
        "opaque": None if action.understood else action.doubt or True,
        "touches": sorted(action.touches),
    }


class ApprovalTracker:
    def __init__(self, session: "Session", name: str = "") -> None:
        self._name = name
        self.approvals: list[Approval] = []
        self.watched: dict[str, Rule] = {}
        self.withheld: Withheld | None = None
        # The rules that withheld it, and the requests that came to nothing.
        self.withheld_by: list[str] = []
        self.unapproved_requests: list[dict[str, object]] = []
        self._session = session
        self._parts = session.parts
        # The action that opened the result, which is the one that an approver must see.
        self._opening: tuple[Action, Decision] | None = None
        self._rows: defaultdict[str, int] = defaultdict(int)
        self._crossed: set[str] = set()
        self._tallied: dict[str, float] = {}

    def unapproved(self, decision: Decision) -> list[Rule]:
        return [rule for rule in decision.holds if all(rule.id != given.entry for given in self.approvals)]

    def watch(self, action: Action, decision: Decision) -> None:
        self._opening = self._opening or (but(action, result=None), decision)
        for rule in decision.watches:
            self.watched[rule.id] = rule

    async def before(
        self, rules: Sequence[Rule], action: Action, step: int, decision: Decision, waiter: Waiter
    ) -> None:
        text = " ".join(self._parts.config.snapshot.redact(action.text).split())
        what = f"`{text}`" if len(text) <= _QUOTED else f"`{text[:_QUOTED]}...`"
        await self._wait([self._draft("action", rule, action, decision) for rule in rules], action, step, waiter, what)

    async def count(
        self,
        rows_with: Callable[[frozenset[str]], int],
        step: int,
        waiter: Waiter,
        found: Mapping[str, int],
        columns: Iterable[str] = (),
    ) -> None:
        """Returns when some more of the result may leave.

        `rows_with` says how many rows of it hold those kinds. `found` counts its values so far, for an approver.
        """
        if self.withheld:
            raise self.withheld
        assert self._opening
        action, decision = self._opening
        counts = {rule.id: rows_with(frozenset(rule.when.returns)) for rule in self.watched.values()}
        rules = [rule for rule in self.watched.values() if counts[rule.id]]
        crossing = rules
        try:
            totals = {rule.id: await self._add(rule, counts[rule.id]) for rule in rules}
            crossing = [r for r in rules if totals[r.id] > r.when.more_than and r.id not in self._crossed]
            self._crossed.update(rule.id for rule in crossing)
            for rule in (rule for rule in crossing if rule.then == "alert"):
                self._session.alert(rule.id, action, step, counts=_counts(rule, totals[rule.id]))
            for rule in (rule for rule in crossing if rule.then == "deny"):
                raise Refused("denied", f"refused by rule {rule.id}: {_excess(rule)}")
            if holding := [rule for rule in crossing if rule.then == "approve"]:
                contents = self._contents(found, columns)
                drafts = [
                    self._draft("result", r, action, decision, counts=_counts(r, totals[r.id]), **contents)
                    for r in holding
                ]
                await self._wait(drafts, action, step, waiter, f"this result ({_excess(holding[0])})")
                self._session.check_open()
                for rule in holding:
                    self._rows[rule.id] -= counts[rule.id]
                    await self._add(rule, counts[rule.id])
                facts = justification.facts(self.approvals[-len(holding) :])
                await self._parts.audit.commit("release", self._session.context, wait=True, step=step, **facts)
        except (Refused, StoreError) as error:
            code = error.code if isinstance(error, Refused) else "unavailable"
            if code == "ended":
                raise
            # A database's handler says for itself what became of a write.
            undone = "" if self._session.access.vocabulary.tabular else ", and nothing was undone"
            self.withheld = Withheld(code, f"the result was withheld{undone}; {error}")
            self.withheld_by = [rule.id for rule in crossing if rule.then != "alert"]
            self._session.refuse(code, str(self.withheld), step=step, rules=self.withheld_by)
            self.withheld.logged = True
            raise self.withheld from None

    def _contents(self, found: Mapping[str, int], columns: Iterable[str]) -> dict[str, object]:
        reveal, found = self._session.access.plan.reveal, {kind: count for kind, count in found.items() if count}
        return {
            "found": found,
            "columns": list(map(self._parts.config.snapshot.redact, columns)),
            "revealed": sorted(reveal.intersection(found)),
            "may_reveal": sorted(reveal.difference(found)),
        }

    async def _add(self, rule: Rule, rows: int) -> int:
        """The rule's total. Rows that will have to wait are not tallied until they leave."""
        self._rows[rule.id] += rows
        clock, within, most = self._parts.clock, rule.when.within, rule.when.more_than
        passing = rule.then == "alert" or rule.id in self._crossed
        user, now = self._session.proof.user.casefold(), clock.now()
        if self._name and not passing:
            named = partial(tallies.add_named, user=user, rule=rule.id, name=self._name, rows=rows, now=now, most=most)
            self._rows[rule.id] = max(self._rows[rule.id], await self._parts.store.write(named))
        # Once a result has filled the tally by itself, all that matters is when it last did.
        if not within or (passing and clock.monotonic() - self._tallied.get(rule.id, -1) < 1):
            return self._rows[rule.id]
        limit = None if passing else most
        total = await self._parts.store.write(lambda db: tallies.add(db, user, rule.id, rows, now, within, limit))
        if passing and self._rows[rule.id] > most:
            self._tallied[rule.id] = clock.monotonic()
        return max(total, self._rows[rule.id])

    def _draft(self, kind: Kind, rule: Rule, action: Action, decision: Decision, **more: object) -> RequestDraft:
        session, who = self._session, self._session.proof.identity
        whole = replace(action, arguments=action.in_full()) if action.in_full else action
        if sum(map(len, (whole.text, *whole.arguments))) > LONGEST_HELD:
            raise Refused(
                "denied", f"rule {rule.id} needs an approval, and over {LONGEST_HELD >> 20} MB cannot be read"
            )
        place = {"target": session.access.target, "login": session.login}
        same = (action.pairs, action.text, action.command, action.arguments, action.exact)
        # A job's subject names its repository and ref, which its user name need not.
        identical = (
            kind,
            rule.id,
            who.provider,
            who.subject,
            who.user,
            place,
            sorted(session.access.plan.reveal),
            same,
        )
        details = {
            **place,
            **masked(described(whole), self._parts.config.snapshot.redact),
            "purpose": sorted({grant.purpose for grant in decision.grants if grant.purpose}),
            "revealed": sorted(session.access.plan.reveal),
            **more,
        }
        fingerprint = hmac.digest(self._parts.token_key, ascii(identical).encode(), "sha256").hex()
        details = {key: value for key, value in details.items() if value}
        return RequestDraft(kind, rule.id, rule.approvers, rule.wait, rule.wait, details, fingerprint)

    async def _wait(self, drafts: Sequence[RequestDraft], action: Action, step: int, waiter: Waiter, what: str) -> None:
        session = self._session
        session.held.append(action)
        try:
            given = await self._parts.approvals.hold(
                drafts, session.proof, {**session.context, "step": step}, waiter, what
            )
            self.approvals += given
            for approval in given:
                await waiter.tell(plain(f"request {approval.request} was approved by {approval.approver}"))
        except NotApproved as refusal:
            self.unapproved_requests = await self._fates(refusal.ids, drafts)
            raise
        finally:
            session.held.remove(action)

    async def _fates(self, ids: Sequence[str], drafts: Sequence[RequestDraft]) -> list[dict[str, object]]:
        """How each request ended. One that is still open has lost its client."""
        fates: dict[str, dict[str, object]] = {
            name: {"request": name, "rule": draft.entry, "for": draft.kind, "state": "not approved"}
            for name, draft in zip(ids, drafts, strict=True)
        }
        with contextlib.suppress(StoreError):
            query = select(requests).where(requests.c.id.in_(ids))
            for row in await self._parts.store.read(lambda db: db.execute(query).all()):
                fates[row.id]["state"] = "abandoned" if row.state in ("waiting", "approved") else row.state
                fates[row.id] |= Approval.of(row).facts() if row.state == "denied" else {}
        return list(fates.values())


def _counts(rule: Rule, total: int) -> Mapping[str, object]:
    """`rows` is how many had been seen when the result stopped. More may be waiting upstream."""
    when = rule.when
    return {"kinds": when.returns, "rows": total, "more_than": when.more_than} | (
        {"within": spell(when.within)} if when.within else {}
    )


def _excess(rule: Rule) -> str:
    when = rule.when
    during = f" in {spell(when.within)}" if when.within else ""
    return f"more than {when.more_than} rows with {' or '.join(when.returns)}{during}"
