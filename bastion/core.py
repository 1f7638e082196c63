"""The parts of one running installation, which operations and the console are given. `server` builds it."""

from dataclasses import dataclass

from bastion.audit.log import Log
from bastion.audit.sealer import Sealer
from bastion.audit.trail import Trail
from bastion.clock import Clock
from bastion.config.files import InForce
from bastion.gate.health import Health
from bastion.identity.authorities import Authorities
from bastion.identity.issuer import Issuers
from bastion.identity.logins import Logins
from bastion.identity.sign_in import SignIns
from bastion.identity.tokens import Tokens
from bastion.operations.readers import Readers
from bastion.store.database import Store
from recordings.storage import Folder


@dataclass(frozen=True)
class Vault:
    """What is kept in the state folder. Its parts block, and need no event loop."""

    authorities: Authorities
    store: Store
    log: Log
    sealer: Sealer
    recordings: Folder


@dataclass(frozen=True)
class Core:
    in_force: InForce
    clock: Clock
    vault: Vault
    trail: Trail
    health: Health
    issuers: Issuers
    logins: Logins
    sign_ins: SignIns
    readers: Readers
    tokens: Tokens
