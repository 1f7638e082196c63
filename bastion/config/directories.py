"""`[directory.NAME]` in bastion.toml."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool

from bastion.config.providers import Aliases
from protocols.settings.model import Count, Model, Seconds, Some, Text, Word
from protocols.settings.secret import Location, Secret
from protocols.settings.values import Endpoint, endpoint

PLACEHOLDER = re.compile(r"\{(\w*)\}")
_ATTRIBUTE = r"[A-Za-z][A-Za-z0-9-]*"


@dataclass(frozen=True)
class LdapServer:
    """One server of a directory."""

    address: Endpoint
    start_tls: bool

    def __str__(self) -> str:
        return f"{'ldap' if self.start_tls else 'ldaps'}://{self.address}"


def _server(text: object) -> LdapServer:
    scheme, _, rest = str(text).lower().partition("://")
    if scheme not in ("ldap", "ldaps") or "/" in rest.rstrip("/"):
        raise ValueError(f'{text!r} is not a directory\'s address; write "ldaps://HOST", or "ldap://HOST" for StartTLS')
    return LdapServer(endpoint(rest.rstrip("/"), 389 if scheme == "ldap" else 636), scheme == "ldap")


def _filter(text: str) -> str:
    """Checks the syntax of RFC 4515, by replacing each comparison, and then each combination, with a mark."""
    rest = re.sub(r"\([A-Za-z0-9:;.-]+[~<>]?=(?:[^()\\]|\\[0-9A-Fa-f]{2})*\)", "\0", text.strip())
    while (shorter := re.sub(r"\((?:[&|]\s*(?:\0\s*)+|!\s*\0\s*)\)", "\0", rest)) != rest:
        rest = shorter
    if rest != "\0" or "\0" in text:
        raise ValueError(f'{text!r} is not an LDAP filter, such as "(&(objectClass=person)(ou=staff))"')
    return text.strip()


def _fixed(text: str) -> str:
    if PLACEHOLDER.search(text):
        raise ValueError("only `user_filter` has placeholders")
    return text


def _about_a_user(text: str) -> str:
    used = set(PLACEHOLDER.findall(text))
    if not used or used - {"user", "name", "subject"}:
        raise ValueError("must hold {user}, {name} or {subject}, and no other placeholder")
    return text


def _attribute(text: str) -> str:
    if not re.fullmatch(_ATTRIBUTE, text):
        raise ValueError(f"{text!r} is not the name of an attribute")
    return text


def _dn(text: str) -> str:
    if not re.match(rf"{_ATTRIBUTE} *=.", text):
        raise ValueError(f'{text!r} is not a distinguished name, such as "ou=people,dc=example,dc=com"')
    return text


Filter = Annotated[Text, AfterValidator(_filter)]
FixedFilter = Annotated[Filter, AfterValidator(_fixed)]
Attribute = Annotated[Text, AfterValidator(_attribute)]
Dn = Annotated[Text, AfterValidator(_dn)]
Servers = Annotated[
    Some[Annotated[LdapServer, PlainValidator(_server)]],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class DirectorySettings(Model):
    """`[directory.NAME]`: an LDAP directory that says who still has an account, and in which groups."""

    kind: Literal["ldap", "active-directory"]
    url: Servers
    ca_file: Location | None = None
    bind_dn: Text
    bind_password: Secret
    providers: Some[Word] | None = None
    base: Dn
    user_filter: Annotated[Filter, AfterValidator(_about_a_user)] | None = None
    disabled_filter: FixedFilter | None = None
    groups: StrictBool = True
    group_base: Dn | None = None
    group_filter: FixedFilter = "(objectClass=*)"
    group_name: Attribute = "cn"
    member_attributes: Some[Attribute] | None = None
    nested: StrictBool = True
    prefix: Annotated[str, Field(strict=True), AfterValidator(str.lstrip)] = ""
    aliases: Aliases = Field(default_factory=dict)
    recheck: Annotated[Seconds, Field(gt=0)] = 300
    timeout: Annotated[Seconds, Field(gt=0, le=120)] = 5
    page_size: Count = 500

    @property
    def is_active_directory(self) -> bool:
        return self.kind == "active-directory"

    @property
    def finds_user(self) -> str:
        if self.is_active_directory:
            return self.user_filter or "(&(objectClass=user)(|(userPrincipalName={user})(mail={user})))"
        return self.user_filter or "(&(objectClass=person)(mail={user}))"

    @property
    def lists_members(self) -> tuple[str, ...]:
        usual = ("member",) if self.is_active_directory else ("member", "uniqueMember", "memberUid")
        return self.member_attributes or usual


KINDS = {"ldap": DirectorySettings, "active-directory": DirectorySettings}
