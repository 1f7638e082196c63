"""`[identity.NAME]` in bastion.toml."""

import hashlib
from functools import cached_property
from typing import Annotated, Literal

import orjson
from pydantic import AfterValidator, Field, StrictBool

from bastion.config.reading import Model, Seconds, Some, Text
from bastion.config.secret import Location, Secret
from bastion.config.values import PublicKey, Url

LOCAL = "local"


def user_name(text: str) -> str:
    if not text.isprintable() or text != text.strip() or not 0 < len(text) <= 254:
        raise ValueError("a user's name is 1 to 254 printable characters, with no space at either end")
    if text.lower().startswith(f"{LOCAL}:"):
        raise ValueError(f"names that start with '{LOCAL}:' are for the server's own administrators")
    return text


def _narrow(claims: dict[str, object]) -> dict[str, object]:
    if all(isinstance(pattern, str) and not pattern.strip("*") for pattern in claims.values()):
        raise ValueError("this would accept anyone's token from the issuer; name a repository, a project or a subject")
    return claims


def _digest(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


UserName = Annotated[str, AfterValidator(user_name)]
Claims = dict[str, Text | StrictBool | int]
Lifetime = Annotated[Seconds, Field(gt=0)]


class OidcProvider(Model):
    kind: Literal["oidc"]
    issuer: Url
    client_id: Text
    client_secret: Secret | None = None
    ca_file: Location | None = None
    scopes: Some[Text] | None = None
    user_claim: Text = "email"
    groups_claim: Text = "groups"
    # What every sign-in must show, such as Google's `hd`.
    claims: Claims = Field(default_factory=dict)
    # With it, a person's own token is taken at /v1.
    audience: Text | None = None
    default: StrictBool = False
    lifetime: Lifetime = 8 * 3600

    @property
    def entry(self) -> str:
        """Changes when what this vouches for does, which ends the logins that rest on it."""
        return _digest(self.issuer, self.client_id, self.claims)

    @cached_property
    def entries(self) -> frozenset[str]:
        return frozenset({self.entry})


class _Accept(Model):
    user: UserName
    groups: Some[Text] = ()


class AcceptedJob(_Accept):
    claims: Annotated[Claims, AfterValidator(_narrow)]


class WorkloadProvider(Model):
    kind: Literal["workload"]
    issuer: Url
    audience: Text
    ca_file: Location | None = None
    lifetime: Lifetime = 600
    accept: Some[AcceptedJob]

    def entry_of(self, job: AcceptedJob) -> str:
        return _digest(self.issuer, self.audience, job.claims, job.user, sorted(job.groups))

    @cached_property
    def entries(self) -> frozenset[str]:
        return frozenset(map(self.entry_of, self.accept))


class AcceptedKey(_Accept):
    key: PublicKey

    @property
    def entry(self) -> str:
        return _digest(self.key.get_fingerprint(), self.user, sorted(self.groups))


class KeysProvider(Model):
    kind: Literal["keys"]
    lifetime: Lifetime = 8 * 3600
    accept: Some[AcceptedKey]

    @cached_property
    def entries(self) -> frozenset[str]:
        return frozenset(listed.entry for listed in self.accept)


Provider = OidcProvider | WorkloadProvider | KeysProvider
KINDS: dict[str, type[Provider]] = {"oidc": OidcProvider, "workload": WorkloadProvider, "keys": KeysProvider}
