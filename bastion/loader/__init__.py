"""Loads bastion.toml and policy.toml, and checks each against the other.

`load` reads both files into a `ConfigSnapshot`. `references` tries the secrets and certificates that they name.
"""

from collections.abc import Sequence
from pathlib import Path

from bastion.config.fleet import JoinEntry, join_tokens
from bastion.config.reader import Problem, TomlReader, unknown
from bastion.config.settings import Settings, read_settings
from bastion.loader.references import try_references
from bastion.policy import checks, groups
from bastion.policy.fleet import stand_ins, widened
from bastion.policy.model import Policy, read_policy
from bastion.policy.snapshot import ConfigSnapshot
from protocols.settings.secret import SecretError


def load(
    path: Path, *, thorough: bool = True, texts: Sequence[str] = ()
) -> tuple[ConfigSnapshot | None, list[Problem]]:
    """A snapshot that comes with a fatal problem is incomplete, and must not decide anything.

    `thorough` also tries the secrets and certificates that the files refer to, which only a server needs.
    `texts` stand in for the contents of the two files.
    """
    problems: list[Problem] = []
    reader = TomlReader(path, problems)
    content = texts[0].encode() if texts else reader.content()
    table = None if content is None else reader.table(content)
    if table is None:
        return None, problems
    named = table.get("policy")
    settings, targets = read_settings(reader, table)
    if settings and thorough:
        try_references(reader, settings)
    location = Path(named).expanduser() if isinstance(named, str) else "policy.toml"
    policy_reader = TomlReader(path.parent / location, problems)
    text = texts[1].encode() if texts else policy_reader.content()
    policy = Policy() if text is None else read_policy(policy_reader, text)
    fleet = settings.fleet if settings else {}
    if settings:
        _check_fleet(reader, settings, thorough)
        groups.check_members(reader, policy, settings)
    policy = widened(policy_reader, policy, fleet)
    checks.check(policy_reader, policy, {**stand_ins(policy, fleet), **targets}, settings)
    return ConfigSnapshot(settings, policy, text or b"", content or b"") if settings else None, problems


def _check_fleet(reader: TomlReader, settings: Settings, thorough: bool) -> None:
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
