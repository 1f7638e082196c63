"""What the gate works with."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from bastion.approvals.service import ApprovalService
from bastion.audit.logger import AuditLogger
from bastion.audit.subjects import SubjectHasher
from bastion.base.clock import Clock
from bastion.gate.dial import Dialler
from bastion.gate.health import Health
from bastion.gate.write_back.memory import FingerprintMemory
from bastion.identity.issuer import Issuers
from bastion.identity.logins import Logins
from bastion.identity.tokens import Tokens
from bastion.policy.access import Access, access_for
from bastion.policy.snapshot import ActiveConfig, ConfigSnapshot
from bastion.store.database import Store
from recordings.storage import RecordingFolder


@dataclass(frozen=True)
class Parts:
    config: ActiveConfig
    logins: Logins
    audit: AuditLogger
    recordings: RecordingFolder
    dialler: Dialler
    health: Health
    clock: Clock
    store: Store
    tokens: Tokens
    issuers: Issuers
    approvals: ApprovalService
    token_key: bytes = field(repr=False)

    @cached_property
    def hasher(self) -> SubjectHasher:
        return SubjectHasher(self.token_key)

    @cached_property
    def fingerprints(self) -> FingerprintMemory:
        return FingerprintMemory(self.store, self.clock, self.token_key)


def access_of(
    files: ConfigSnapshot, user: str, groups: Collection[str], name: str, active_grants: Collection[str] = ()
) -> Access:
    target = files.settings.targets[name]
    return access_for(files.policy, user, groups, name, target.protocol, target.labels, active_grants)
