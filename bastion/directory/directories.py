"""What follows from a directory's answer: a login's groups, a refusal, a lock, or being signed out.

`directory_accounts` says where each person was last found, and the groups that their logins may still carry.
A lock needs evidence: an entry that is marked disabled, or one that has gone while others have not.
"""

import asyncio
import logging
import math
from dataclasses import dataclass, replace

from sqlalchemy import Connection, delete, insert, select

from bastion.audit.logger import AuditLogger
from bastion.base.clock import Clock
from bastion.config.directories import DirectorySettings
from bastion.config.secret import Secrets
from bastion.directory.client import DirectoryClient, LookupResult
from bastion.directory.model import DirectoryAccount, DirectoryError, Person
from bastion.identity.model import Identity
from bastion.identity.revocations import Revocations
from bastion.policy.snapshot import ActiveConfig
from bastion.store.database import Record, Store, StoreError
from bastion.store.tables import directory_accounts, locks, users
from protocols.contract import Code, Refused

PEOPLE_PER_CONNECTION = 100
# After a recheck that failed, the next comes no later than this.
RETRY_SECONDS = 30
_TICK_SECONDS = 0.25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _StoredPerson:
    """What the store has about one person and one directory."""

    user: str
    subject: str
    account: Record | None
    # The source of their lock, which is "" for an administrator's.
    locked_by: str | None

    @property
    def person(self) -> Person:
        last = (self.account.dn, self.account.entry_id) if self.account else ()
        return Person(self.user, self.subject, *last)


def _source(name: str) -> str:
    return f"directory.{name}"


class Directories:
    """The service that checks people against their directories, at login and at an interval."""

    def __init__(
        self,
        config: ActiveConfig,
        store: Store,
        revocations: Revocations,
        audit: AuditLogger,
        secrets: Secrets,
        clock: Clock,
    ) -> None:
        self._config = config
        self._store = store
        self._revocations = revocations
        self._audit = audit
        self._clock = clock
        self._client = DirectoryClient(secrets, clock)

    async def check_account(self, identity: Identity) -> Identity:
        """Returns the identity with the directories' current groups for their earlier ones, or raises Refused."""
        asked = self._config.settings.directories_of(identity.provider) if identity.kind == "person" else {}
        if not asked and not identity.looked_up:
            return identity
        own, found = set(identity.groups) - set(identity.looked_up), set[str]()
        for name, directory in asked.items():
            found |= await self._groups(name, directory, identity)
        return replace(identity, groups=tuple(sorted(own | found)), looked_up=tuple(sorted(found - own)))

    async def _groups(self, name: str, directory: DirectorySettings, identity: Identity) -> frozenset[str]:
        key, began = identity.user.casefold(), self._clock.now_micros()

        def read(db: Connection) -> tuple[_StoredPerson, Record | None]:
            locked_by = db.scalar(select(locks.c.source).filter_by(user=key))
            known = _StoredPerson(identity.user, identity.subject, _account(db, name, key), locked_by)
            return known, db.execute(select(users).filter_by(key=key)).first()

        known, owner = await self._store.read(read)
        try:
            (answer,) = await self._client.ask(name, directory, [known.person])
            if isinstance(answer, DirectoryError):
                raise answer
        except DirectoryError as error:
            message = f"the directory {name} cannot be asked about you, so you cannot log in now: {error}"
            raise Refused(Code.DIRECTORY, message) from None
        # Whether the name is theirs is checked later. Until then they must not get its owner locked or unlocked.
        reserved = any(key == entry.user.casefold() for _, entry in self._config.settings.accepted())
        theirs = (owner.provider, owner.subject) == (identity.provider, identity.subject) if owner else not reserved
        if theirs and (answer.state == "active" or (answer.state == "disabled" and owner)):
            await self._apply(name, known, answer, began)
        if answer.state == "disabled":
            raise Refused(Code.DISABLED, f"your account is disabled in the directory {name}")
        if answer.state != "active":
            raise Refused(Code.NO_ACCOUNT, f"you have no account in the directory {name}")
        return answer.groups

    async def _apply(self, name: str, known: _StoredPerson, account: DirectoryAccount, began: int) -> None:
        """The store is written last, so what a crash interrupts is done again."""
        user, before, context = known.user, known.account, {"directory": name}
        last = before and DirectoryAccount(account.state, before.dn, frozenset(before.groups), before.entry_id)
        if changed := last != account:
            # Another login or recheck may have dealt with it while we were asking.
            before = await self._store.read(lambda db: _account(db, name, user.casefold()))
            if before and before.seen > began:
                return
        former_groups = frozenset(before.groups if before else ())
        if account.state in ("disabled", "deleted"):
            if known.locked_by is None:
                await self._revocations.lock(user, f"{account.state} in the directory {name}", context, _source(name))
        elif account.state == "unmatched":
            if before is None or before.dn:
                await self._revocations.sign_out(user, f"you have no account in the directory {name}", context)
        else:
            if known.locked_by == _source(name):
                await self._revocations.unlock(user, context, _source(name))
            # An open session would keep a lost group's grants, and escape the rules aimed at a new one.
            ruled = {group for rule in self._config.snapshot.policy.rules for group in rule.groups}
            if former_groups - account.groups or (before and (account.groups - former_groups) & ruled):
                reason = f"your groups in the directory {name} have changed; sign in again"
                await self._revocations.sign_out(user, reason, context)
        if changed:
            await self._store.write(lambda db: _remember(db, name, user.casefold(), account, began))

    async def run(self) -> None:
        """Runs for the life of the server. Each directory is rechecked by a task of its own, which follows reloads."""
        running: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    for name in self._config.settings.directories:
                        if name not in running or running[name].done():
                            running[name] = tasks.create_task(self._recheck_regularly(name))
                    await asyncio.sleep(1)
        finally:
            self._client.close()

    async def _recheck_regularly(self, name: str) -> None:
        last, problem = -math.inf, None
        while directory := self._config.settings.directories.get(name):
            if self._clock.monotonic() - last >= min(directory.recheck, RETRY_SECONDS if problem else math.inf):
                last, before = self._clock.monotonic(), problem
                try:
                    problem = await self.recheck(name, directory)
                except (DirectoryError, StoreError) as error:
                    problem = str(error)
                except Exception as error:
                    log.exception("the recheck of the directory %s failed", name)
                    problem = type(error).__name__
                if problem and problem != before:
                    reason = f"the directory {name} could not be rechecked in full: {problem}"
                    self._audit.alert({"directory": name}, reason, code="directory")
                elif before and not problem:
                    log.info("the directory %s answers again", name)
            await asyncio.sleep(_TICK_SECONDS)

    async def recheck(self, name: str, directory: DirectorySettings) -> str | None:
        """Rechecks everyone who has signed in. Returns what kept it from acting on some of them."""
        began, settings = self._clock.now_micros(), self._config.settings
        covered = [provider for provider in settings.people if name in settings.directories_of(provider)]
        everyone = await self._store.read(lambda db: _everyone(db, name, covered))
        answers: list[tuple[_StoredPerson, LookupResult]] = []
        # With nobody to ask about it still binds, so that a wrong password shows before the first login.
        for start in range(0, len(everyone) or 1, PEOPLE_PER_CONNECTION):
            some = everyone[start : start + PEOPLE_PER_CONNECTION]
            batch = list(zip(some, await self._client.ask(name, directory, [k.person for k in some]), strict=True))
            answers += batch
            for known, answer in batch:
                if isinstance(answer, DirectoryAccount) and answer.dn:
                    await self._apply(name, known, answer, began)
        accounts = [(known, answer) for known, answer in answers if isinstance(answer, DirectoryAccount)]
        missing = [(known, account) for known, account in accounts if not account.dn]
        present = len(accounts) - len(missing)
        vanished = sum(bool(known.person.dn) and known.locked_by is None for known, _ in missing)
        # Access rules that hide entries, or a replica that is still filling, look just like many deletions.
        if vanished > max(present, 1):
            return f"{vanished} people have gone at once and {present} remain, so nobody is locked for being gone"
        for known, account in missing:
            if present or account.state == "deleted":
                await self._apply(name, known, account, began)
        return next((str(answer) for _, answer in answers if isinstance(answer, DirectoryError)), None)


def _account(db: Connection, name: str, user: str) -> Record | None:
    return db.execute(select(directory_accounts).filter_by(directory=name, user=user)).first()


def _everyone(db: Connection, name: str, providers: list[str]) -> list[_StoredPerson]:
    accounts = {row.user: row for row in db.execute(select(directory_accounts).filter_by(directory=name))}
    sources = {row.user: row.source for row in db.execute(select(locks))}
    rows = db.execute(select(users).where(users.c.provider.in_(providers)).order_by(users.c.key))
    return [_StoredPerson(row.name, row.subject, accounts.get(row.key), sources.get(row.key)) for row in rows]


def _remember(db: Connection, name: str, user: str, account: DirectoryAccount, seen: int) -> None:
    """Of two answers that race, the one that was asked for later is kept."""
    key = {"directory": name, "user": user}
    db.execute(delete(directory_accounts).filter_by(**key).where(directory_accounts.c.seen <= seen))
    if db.scalar(select(directory_accounts.c.seen).filter_by(**key)) is None:
        row = {"dn": account.dn, "entry_id": account.entry_id, "groups": sorted(account.groups), "seen": seen}
        db.execute(insert(directory_accounts).values(**key, **row))
