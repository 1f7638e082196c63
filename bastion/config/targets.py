"""`[targets.NAME]` in bastion.toml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import asyncssh
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from bastion.config.connectors import ViaConnector
from bastion.config.http_targets import KINDS, HttpTarget
from protocols.settings.model import Name, Some, Text, Word, lower, lower_keys, refusing
from protocols.settings.secret import Location, Secret
from protocols.settings.spelling import dotted, dotted_slip, invisible_slip
from protocols.settings.values import Address, MysqlAddress, MysqlVersion, PostgresAddress, Size, SshAddress, public_key


@dataclass(frozen=True)
class HostKeys:
    keys: tuple[asyncssh.SSHKey, ...] = ()
    authorities: tuple[asyncssh.SSHKey, ...] = ()
    revoked: tuple[asyncssh.SSHKey, ...] = ()


def _host_keys(given: object, info: ValidationInfo) -> HostKeys:
    given = lower_keys(given)
    if isinstance(given, dict) and list(given) == ["file"]:
        return _known_hosts(str(given["file"]), info)
    if isinstance(given, str) and given.strip() and not given.lstrip().startswith(("ssh-", "ecdsa-", "sk-", "-")):
        if given.split()[-1].startswith("AAAA"):
            raise ValueError('give the key alone, like "ssh-ed25519 AAAA...", without the host\'s name before it')
        return _known_hosts(given, info)
    return HostKeys(tuple(map(public_key, given if isinstance(given, list) and given else [given])))


def _known_hosts(name: str, info: ValidationInfo) -> HostKeys:
    path = Path(info.context or "", Path(name).expanduser())
    try:
        known = asyncssh.import_known_hosts(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ValueError(f"is neither a key nor a known_hosts file: {path}: {error.strerror}") from None
    if (address := info.data.get("address")) is None:
        return HostKeys()
    keys, authorities, revoked, *_ = known.match(address.host, "", None if address.port == 22 else address.port)
    if not keys and not authorities:
        raise ValueError(f"{path} has no key for {address}")
    return HostKeys(tuple(keys), tuple(authorities), tuple(revoked))


def _function_slip(name: str) -> str | None:
    if "(" in name:
        return f"has arguments; write {name.partition('(')[0].strip()!r}"
    if name.count(".") > 1:
        return "has too many parts; give [SCHEMA.]FUNCTION"
    return invisible_slip(name) or dotted_slip(name)


class SshTarget(ViaConnector):
    protocol: Literal["ssh"]
    address: SshAddress
    # Without one, the host must show a certificate from the fleet CA.
    host_key: Annotated[HostKeys, PlainValidator(_host_keys)] | None = None
    # A private key or a password for each login that cannot take a certificate.
    logins: dict[Name, Secret] = Field(default_factory=dict)
    record: Size = 1 << 20


class TcpTarget(ViaConnector):
    protocol: Literal["tcp"]
    address: Address


class DatabaseTarget(ViaConnector):
    database: Text
    # Each role, with its password.
    logins: Annotated[dict[Name, Secret], Field(min_length=1)]
    tls: Annotated[Literal["verify-full", "require", "disable"], BeforeValidator(lower)] = "verify-full"
    ca_file: Location | None = None
    harmless: Some[Annotated[Word, AfterValidator(dotted), refusing(_function_slip)]] = ()
    record: Size = 1 << 20
    max_message: Annotated[Size, AfterValidator(lambda size: min(size or 1 << 30, 1 << 30))] = 64 << 20


class PostgresTarget(DatabaseTarget):
    protocol: Literal["postgres"]
    address: PostgresAddress


class MysqlTarget(DatabaseTarget):
    protocol: Literal["mysql"]
    address: MysqlAddress
    # What a tunnel's greeting says, if not `mysql_version`.
    server_version: MysqlVersion | None = None


Target = SshTarget | TcpTarget | PostgresTarget | MysqlTarget | HttpTarget
PROTOCOLS: dict[str, type[Target]] = {
    "ssh": SshTarget,
    "tcp": TcpTarget,
    "postgres": PostgresTarget,
    "mysql": MysqlTarget,
    **KINDS,
}
