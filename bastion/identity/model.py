"""An identity, and a login: an identity that has been proved and lasts until a deadline."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from bastion.clock import Deadline

FRESH_SECONDS = 120


@dataclass(frozen=True)
class Identity:
    user: str
    kind: Literal["person", "job", "key"]
    provider: str
    subject: str
    groups: tuple[str, ...]
    # The digest of the entry in bastion.toml that vouched. When that entry goes, so does the login.
    entry: str
    # Of a job: its repository, ref, run and the like.
    claims: Mapping[str, str] = field(default_factory=dict)

    def stored(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "groups": tuple(stored["groups"])})


@dataclass(frozen=True)
class Login:
    identity: Identity
    deadline: Deadline
    # What proved it: `sign-in`, `token`, `key`, `certificate SERIAL` or `token ID`.
    credential: str
    # Until when it may buy a certificate. A key or a certificate never may.
    fresh: Deadline | None = None

    @property
    def user(self) -> str:
        return self.identity.user

    def context(self, client: str) -> dict[str, object]:
        """For each event of theirs."""
        who = self.identity
        return {
            "user": who.user,
            "provider": who.provider,
            "subject": who.subject,
            "claims": who.claims,
            "credential": self.credential,
            "client": client,
        }
