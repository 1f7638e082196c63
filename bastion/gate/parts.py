"""What the gate works with."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from bastion.approvals.desk import Desk
from bastion.audit.subjects import Hasher
from bastion.audit.trail import Trail
from bastion.clock import Clock
from bastion.config.files import Files, InForce
from bastion.gate.dial import Dialler
from bastion.gate.health import Health
from bastion.gate.write_back.memory import FingerprintMemory
from bastion.identity.issuer import Issuers
from bastion.identity.logins import Logins
from bastion.identity.tokens import Tokens
from bastion.policy.access import Access, access_for
from bastion.store.database import Store
from recordings.storage import Folder


@dataclass(frozen=True)
class Parts:
    in_force: InForce
    logins: Logins
    trail: Trail
    recordings: Folder
    dialler: Dialler
    health: Health
    clock: Clock
    store: Store
    tokens: Tokens
    issuers: Issuers
    desk: Desk
    token_key: bytes = field(repr=False)

    @cached_property
    def hasher(self) -> Hasher:
        return Hasher(self.token_key)

    @cached_property
    def fingerprints(self) -> FingerprintMemory:
        return FingerprintMemory(self.store, self.clock, self.token_key)


def access_of(files: Files, user: str, groups: Collection[str], name: str, awake: Collection[str] = ()) -> Access:
    target = files.settings.targets[name]
    return access_for(files.policy, user, groups, name, target.protocol, target.labels, awake)
