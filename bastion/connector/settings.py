"""connector.toml, and the key that goes with it."""

import os
import re
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import asyncssh
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from bastion.base.disk import sync_folder
from bastion.config.reader import Problem, TomlReader
from bastion.connector.allow import AllowedRange, rule
from protocols.settings.model import Count, LowerName, Model, Seconds, Some
from protocols.settings.secret import Location
from protocols.settings.values import Hostname, SshAddress, public_key

# A file may well be called ssh-ca.pub. A key has a second word.
_KEY_TEXT = re.compile(r"\s*(ssh-|ecdsa-|@|-)\S*\s")


class ConnectorConfigError(Exception):
    """An error that says what is wrong with the connector's files."""


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _authorities(given: object, info: ValidationInfo) -> tuple[asyncssh.SSHKey, ...]:
    """Keys, or a file of what `ca show hosts` or /v1/known_hosts gives."""
    if isinstance(given, str) and not _KEY_TEXT.match(given):
        path = Path(info.context or "", Path(given).expanduser())
        try:
            given = path.read_text("utf-8-sig")
        except OSError as error:
            raise ValueError(f"is neither a key nor a file of keys: {path}: {error.strerror}") from None
    lines = [line.strip() for line in given.splitlines()] if isinstance(given, str) else given
    if not isinstance(lines, list) or not (lines := [line for line in lines if line and str(line)[0] != "#"]):
        raise ValueError("holds no key; give what `bastion ca show hosts` prints")
    marked = "@cert-authority "
    return tuple(public_key(line.split(None, 2)[-1] if str(line).startswith(marked) else line) for line in lines)


class ConnectorConfig(Model):
    """The contents of connector.toml."""

    version: Literal[1]
    name: LowerName
    bastion: Annotated[Some[SshAddress], BeforeValidator(_listed)]
    # The name that the bastion's certificate must have, if it is not the one that is dialled.
    hostname: Hostname | None = None
    hosts_ca: Annotated[tuple[asyncssh.SSHKey, ...], PlainValidator(_authorities)]
    key: Location = Field(Path("connector.key"), validate_default=True)
    allow: tuple[Annotated[AllowedRange, PlainValidator(rule)], ...]
    max_connections: Count = 4096
    drain: Seconds = 10


def load(path: Path) -> ConnectorConfig:
    problems: list[Problem] = []
    reader = TomlReader(path, problems)
    content = reader.content()
    table = None if content is None else reader.table(content)
    if table is not None and {"listen", "hostnames"} <= table.keys():
        raise ConnectorConfigError(f"{path} is a server's file; a connector has one of its own, which --config names")
    if table is None or (settings := reader.model(ConnectorConfig, table)) is None:
        raise ConnectorConfigError("\n".join(map(str, problems)))
    return settings


def own_key(path: Path) -> tuple[asyncssh.SSHKey, bool]:
    """The key, and whether it was made just now."""
    try:
        made = not path.exists() and _make_key(path)
        # A group may read it, since that is how Kubernetes hands a secret to a user other than root.
        if path.stat().st_mode & 0o007:
            raise ConnectorConfigError(f"{path} is open to every account on this machine; run chmod 600 on it")
        return asyncssh.read_private_key(path), made
    except OSError as error:
        raise ConnectorConfigError(f"the key {path} cannot be read or made: {error.strerror}") from None
    except ValueError as error:
        raise ConnectorConfigError(f"{path} is not a private key without a passphrase: {error}") from None


def _make_key(path: Path) -> bool:
    """Returns whether it made the key. If two connectors start at once, both end up with the first one's key."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as file:
        file.write(asyncssh.generate_private_key("ssh-ed25519").export_private_key())
        file.flush()
        os.fsync(file.fileno())
        try:
            os.link(file.name, path)
        except FileExistsError:
            return False
    sync_folder(path.parent)
    return True


def entry(name: str, key: asyncssh.SSHKey) -> str:
    """What bastion.toml needs, to let this connector in."""
    line = " ".join(key.export_public_key().decode().split()[:2])
    table = f'"{name}"' if "." in name else name
    return f'[connectors.{table}]\nkeys = ["{line}"]'
