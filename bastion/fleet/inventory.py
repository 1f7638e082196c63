import asyncio
import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass

from bastion.audit.logger import AuditLogger
from bastion.audit.transactions import AuditedTransactions
from bastion.base.clock import Clock, Deadline
from bastion.config.fleet import EnrolledTarget
from bastion.config.settings import Settings
from bastion.fleet import rows
from bastion.fleet.rules import EnrolmentRules, Registration
from bastion.policy.snapshot import ActiveConfig
from bastion.store.database import Record, StoreError
from protocols.transport.pacing import paced


@dataclass(frozen=True)
class _LiveHost:
    row: Record
    host: Registration
    deadline: Deadline


def _verdict(rules: EnrolmentRules, host: Registration) -> EnrolledTarget | str:
    """The host as a target, or why it may not be one."""
    return violation[1] if (violation := rules.violation(host)) else rules.target(host)


class HostInventory:
    """This process's copy of the live hosts, which it polls for and adds to the targets in force."""

    def __init__(
        self, config: ActiveConfig, transactions: AuditedTransactions, audit: AuditLogger, clock: Clock
    ) -> None:
        # Called with the targets that have gone or changed, so that their sessions are checked again.
        self.on_loss: Callable[[Collection[str]], None] = lambda _: None
        self.rules = EnrolmentRules(config.written.settings)
        self._config = config
        self._transactions = transactions
        self._audit = audit
        self._clock = clock
        self._seen = 0
        self._polling = asyncio.Lock()
        self._live: dict[str, _LiveHost] = {}
        self._first_due: Deadline | None = None
        self._has_expired = False
        # Each live host is in one of these two. The second says why the settings do not allow it.
        self._targets: dict[str, EnrolledTarget] = {}
        self._withdrawn: dict[str, str] = {}
        self._logged: set[str] = set()
        # The rules of settings that are about to come into force, and their verdict on each host.
        self._prepared: tuple[EnrolmentRules, dict[str, tuple[Registration, EnrolledTarget | str]]] | None = None
        config.enrolled = self._targets_for

    def __len__(self) -> int:
        return len(self._targets)

    async def prepare(self, settings: Settings) -> None:
        """Judges the hosts by new settings a few at a time, so that putting those in force does not hold the loop."""
        rules, verdicts = EnrolmentRules(settings), {}
        differs = await asyncio.to_thread(lambda: rules.inputs != self.rules.inputs) if self._live else False
        if differs:
            async for name, live in paced(self._live.items()):
                verdicts[name] = live.host, _verdict(rules, live.host)
        self._prepared = rules, verdicts

    def _targets_for(self, settings: Settings) -> dict[str, EnrolledTarget]:
        if settings is not self.rules.settings:
            prepared, self._prepared, before = self._prepared, None, self.rules
            self.rules, verdicts = (
                prepared if prepared and prepared[0].settings is settings else (EnrolmentRules(settings), {})
            )
            if verdicts or (self._live and self.rules.inputs != before.inputs):
                for name, live in self._live.items():
                    host, verdict = verdicts.get(name, (None, None))
                    self._evaluate(name, verdict if host is live.host else None)
        return self._targets

    def _evaluate(self, name: str, verdict: EnrolledTarget | str | None = None) -> None:
        self._targets.pop(name, None)
        self._withdrawn.pop(name, None)
        if live := self._live.get(name):
            if isinstance(verdict := verdict or _verdict(self.rules, live.host), str):
                self._withdrawn[name] = verdict
            else:
                self._targets[name] = verdict

    async def poll(self) -> None:
        """Catches up with what any process has changed."""
        async with self._polling:
            changed = set()
            for row in await self._transactions.store.read(lambda db: rows.since(db, self._seen)):
                self._seen, known = row.seq, self._live.get(row.name)
                if row.state == "live":
                    live = _LiveHost(row, rows.registration(row), self._clock.deadline(row.expires / 1e6))
                    self._live[row.name] = live
                    if not self._first_due or live.deadline.wall < self._first_due.wall:
                        self._first_due = live.deadline
                    if not known or known.host != live.host:
                        changed.add(row.name)
                elif known and known.row.fingerprint == row.fingerprint:
                    del self._live[row.name]
                    changed.add(row.name)
            self._apply(changed | self._drop_expired())

    def _drop_expired(self) -> set[str]:
        if not self._first_due or self._clock.left(self._first_due) > 0:
            return set()
        expired = {name for name, live in self._live.items() if self._clock.left(live.deadline) <= 0}
        for name in expired:
            del self._live[name]
        self._first_due = min((live.deadline for live in self._live.values()), key=self._clock.left, default=None)
        self._has_expired |= bool(expired)
        return expired

    def _apply(self, changed: set[str]) -> None:
        if changed:
            lost = changed & self._targets.keys()
            for name in changed:
                self._evaluate(name)
            self._config.join()
            if lost:
                self.on_loss(lost)

    async def follow(self, leads: bool) -> None:
        """A relay calls this twice a second. Hosts expire even while the database is out of reach."""
        with contextlib.suppress(StoreError):
            await self.poll()
        self._apply(self._drop_expired())
        if leads:
            self._log_withdrawals()
        with contextlib.suppress(StoreError):
            if self._has_expired:
                self._has_expired = await self._transactions.run(rows.expire)

    def _log_withdrawals(self) -> None:
        """Logs the hosts that the settings exclude. Their rows stay, since another node's files may allow them."""
        for name in self._withdrawn.keys() - self._logged:
            self._audit.note("host.withdraw", rows.facts(self._live[name].row), reason=self._withdrawn[name])
        for name in self._logged & self._targets.keys():
            self._audit.note("host.restore", rows.facts(self._live[name].row))
        self._logged = set(self._withdrawn)
