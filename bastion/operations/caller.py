"""Who is asking."""

import logging
import os
import pwd
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from bastion.audit.log import LogError
from bastion.config.providers import LOCAL
from bastion.core import Core
from bastion.identity.model import Login
from bastion.store.database import StoreError
from protocols.contract import Refused

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    core: Core
    # None for the server's local administrator, who may do everything.
    login: Login | None = None
    client: str = LOCAL

    @property
    def user(self) -> str:
        if self.login:
            return self.login.user
        try:
            return f"{LOCAL}:{os.environ.get('SUDO_USER') or pwd.getpwuid(os.getuid()).pw_name}"
        except KeyError:
            return f"{LOCAL}:{os.getuid()}"

    @property
    def context(self) -> dict[str, object]:
        if self.login:
            return self.login.context(self.client)
        return {"user": self.user, "provider": LOCAL, "subject": str(os.getuid()), "client": self.client}

    @property
    def roles(self) -> tuple[str, ...]:
        if self.login is None:
            return ("admin", "auditor")
        return self.core.in_force.files.policy.roles_of(self.login.identity.groups)

    def require(self, role: str, what: str) -> None:
        if role not in self.roles:
            raise self.refusal("role", f"{what} needs the {role} role, which {self.user} does not have")

    def refusal(self, code: str, message: str) -> Refused:
        return self.core.trail.refusal(self.context, code, message)

    async def slowly(self, work: Callable[[], T]) -> T:
        """For whatever blocks."""
        return await self.core.readers.run(self.user, work)

    async def catch_up(self) -> None:
        """Seals what the keeper has not yet, so that what just happened is there to be read."""
        try:
            await self.slowly(self.core.vault.sealer.seal)
        except (OSError, StoreError, LogError) as error:
            # With a full disk or a damaged log, being able to look matters most.
            log.warning("the latest events could not be sealed: %s", error)
