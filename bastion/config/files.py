"""Both files as one value, and the holder of the one that is in force."""

import copy
import hashlib
import re
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import asyncssh

from bastion.config.fleet import JoinEntry, join_tokens
from bastion.config.http_targets import HttpTarget
from bastion.config.reading import Problem, Reader, unknown
from bastion.config.references import try_saml_files
from bastion.config.secret import SecretError
from bastion.config.settings import Settings, read_settings
from bastion.config.targets import Target
from bastion.fleet import reach
from bastion.masking import Engine, Masker
from bastion.policy import checks, groups, masks
from bastion.policy.model import Policy, read_policy

_REMEMBERED_LENGTH = 512
# What opens the bastion is never stored, whatever the masks are.
_CREDENTIAL = re.compile(r"bst_[0-9a-f]{48}|(?<![\w-])eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]++")
_ESCAPE = re.compile(r"(\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U[0-9a-f]{8})")


@dataclass(frozen=True)
class Files:
    settings: Settings
    policy: Policy
    policy_text: bytes
    settings_text: bytes = field(default=b"", repr=False)
    # If enrolled hosts have been added to the targets, the files without them.
    written: "Files | None" = field(default=None, repr=False, compare=False)

    @property
    def texts(self) -> tuple[str, str]:
        """For a child process, which must go by the files in force, whatever is on disk by then."""
        return self.settings_text.decode(), self.policy_text.decode()

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(self.policy_text).hexdigest()

    @cached_property
    def engine(self) -> Engine:
        """Slow the first time, so a server asks for it before these files come into force."""
        return Engine(masks.widest_plan(self.policy))

    @cached_property
    def censor(self) -> Masker:
        """Masks whatever any mask recognises."""
        return self.engine.masker(masks.widest_plan(self.policy))

    def for_storage(self, text: str) -> str:
        """Users' text on its way to the log. Most of it repeats: names of tables and columns, and statements."""
        return self._remembered(text) if len(text) <= _REMEMBERED_LENGTH else self._censored(text)

    @cached_property
    def _remembered(self) -> Callable[[str], str]:
        return lru_cache(1024)(self._censored)

    def _censored(self, text: str) -> str:
        return censored(self.censor, text)


def censored(censor: Masker, text: str) -> str:
    """An escape that ends in a digit must not hide the number after it."""
    text = _CREDENTIAL.sub(lambda found: "*" * len(found[0]), text)
    pieces = _ESCAPE.split(text.encode(errors="replace").decode())
    if len(pieces) == 1:
        return censor.redact(pieces[0])
    # Masking keeps the length, so the two readings can be laid over each other.
    pieces[1::2], whole = [" " * len(escape) for escape in pieces[1::2]], "".join(pieces)
    readings = zip(censor.redact(whole), censor.redact("".join(pieces)), strict=True)
    return "".join("*" if apart == "*" else joined for joined, apart in readings)


class InForce:
    """Read `files` afresh for each decision, and keep it for the length of that one.

    Its targets include the hosts that have enrolled. `written` is the files without them.
    """

    def __init__(self, files: Files) -> None:
        # The enrolled hosts that these settings allow.
        self.enrolled: Callable[[Settings], Mapping[str, Target]] = lambda _: {}
        self.written = self._joined = files

    @property
    def files(self) -> Files:
        return self._joined

    @files.setter
    def files(self, files: Files) -> None:
        self.written = files.written or files
        self.join()

    @property
    def settings(self) -> Settings:
        return self._joined.settings

    def join(self) -> None:
        """After the enrolled hosts have changed."""
        files = self.written
        if hosts := self.enrolled(files.settings):
            # Unlike `replace`, a copy keeps the compiled masks.
            files, targets = copy.copy(files), {**hosts, **files.settings.targets}
            vars(files).update(settings=replace(files.settings, targets=targets), written=self.written)
        self._joined = files


def load(path: Path, *, thorough: bool = True, texts: Sequence[str] = ()) -> tuple[Files | None, list[Problem]]:
    """Files that come with a fatal problem are incomplete, and must not decide anything.

    `thorough` also tries the secrets and certificates that they refer to, which only a server needs.
    `texts` stand in for what the two files hold.
    """
    problems: list[Problem] = []
    reader = Reader(path, problems)
    content = texts[0].encode() if texts else reader.content()
    table = None if content is None else reader.table(content)
    if table is None:
        return None, problems
    named = table.get("policy")
    settings, targets = read_settings(reader, table)
    if settings and thorough:
        _try_references(reader, settings)
    location = Path(named).expanduser() if isinstance(named, str) else "policy.toml"
    policy_reader = Reader(path.parent / location, problems)
    text = texts[1].encode() if texts else policy_reader.content()
    policy = Policy() if text is None else read_policy(policy_reader, text)
    fleet = settings.fleet if settings else {}
    if settings:
        _check_fleet(reader, settings, thorough)
        groups.check_members(reader, policy, settings)
    policy = reach.widened(policy_reader, policy, fleet)
    checks.check(policy_reader, policy, {**reach.stand_ins(policy, fleet), **targets}, settings)
    return Files(settings, policy, text or b"", content or b"") if settings else None, problems


def _check_fleet(reader: Reader, settings: Settings, thorough: bool) -> None:
    owners: dict[str, str] = {}
    for name, entry in settings.fleet.items():
        if not settings.server.listen.console:
            reader.error(f"fleet.{name}", "needs listen.console, where hosts enrol")
        if entry.via and entry.via not in settings.connectors:
            reader.error(f"fleet.{name}.via", unknown("connector", entry.via, settings.connectors))
        if thorough and isinstance(entry, JoinEntry):
            try:
                for token in join_tokens(entry.token.read(settings.path.parent)):
                    if (owner := owners.setdefault(token, name)) != name:
                        raise SecretError(f"fleet.{owner} has the same token")
            except SecretError as error:
                reader.error(f"fleet.{name}.token", str(error))


def _try_references(reader: Reader, settings: Settings) -> None:
    for key, secret in settings.secrets():
        try:
            text = secret.read(settings.path.parent)
            if key.startswith("targets.") and is_private_key(text):
                asyncssh.import_private_key(text)
        except SecretError as error:
            reader.error(key, str(error))
        except ValueError as error:
            reader.error(key, f"the private key cannot be used: {error}")
    for section, entries in (
        ("identity", settings.providers),
        ("targets", settings.targets),
        ("directory", settings.directories),
        ("fleet", settings.fleet),
    ):
        for name, entry in entries.items():
            if ca_file := getattr(entry, "ca_file", None):
                try:
                    ssl.create_default_context(cafile=ca_file)
                except OSError as error:
                    reader.error(f"{section}.{name}.ca_file", f"{ca_file}: {error.strerror}")
    for name, target in settings.targets.items():
        if isinstance(target, HttpTarget) and target.cert_file:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(target.cert_file, target.key_file, password="")
            except OSError as error:
                reader.error(f"targets.{name}.cert_file", f"it is not usable with its key: {error.strerror}")
    try_saml_files(reader, settings)
    if tls := settings.server.tls:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
        except OSError as error:
            reader.error("tls", f"{tls.certificate} and {tls.key} are not a usable pair: {error.strerror}")


def is_private_key(secret: str) -> bool:
    """A login's secret is a key if it looks like one, and otherwise a password."""
    return secret.lstrip().startswith("-----BEGIN")
