"""`[connectors.NAME]` in bastion.toml, and the `via` that names one."""

from collections.abc import Iterable, Mapping

import asyncssh

from bastion.config.reader import TomlReader, unknown
from protocols.registry.target import Target
from protocols.settings.model import Model, lower, usable_name
from protocols.settings.values import PublicKey


class ConnectorSettings(Model):
    """`[connectors.NAME]`: the keys that a connector may log in with."""

    # An empty list shuts the connector out, while the targets that name it can stay in the file.
    keys: tuple[PublicKey, ...]

    def lists(self, key: asyncssh.SSHKey) -> bool:
        return any(listed.public_data == key.public_data for listed in self.keys)


def read_connectors(
    reader: TomlReader, table: dict[str, object], targets: Mapping[str, Target | None]
) -> dict[str, ConnectorSettings]:
    """Takes the connectors out of the table, and checks each target's `via` against them."""
    found: dict[str, ConnectorSettings | None] = {}
    for written, entry in reader.subtables(table, "connectors").items():
        place = f"connectors.{written}"
        try:
            name = usable_name(str(lower(written)))
        except ValueError as error:
            reader.error(place, str(error))
            continue
        if name in found:
            reader.error(place, "is given twice, in different letter case")
        found[name] = reader.model(ConnectorSettings, entry, place)
    for name, target in targets.items():
        if target and target.via and target.via not in found:
            advice = "" if found else f"; list its key under [connectors.{target.via}]"
            reader.error(f"targets.{name}.via", unknown("connector", target.via, found) + advice)
    return {name: entry for name, entry in found.items() if entry}


def check_keys(
    reader: TomlReader, connectors: Mapping[str, ConnectorSettings], accepted: Iterable[tuple[str, object]]
) -> None:
    """A key stands for one connector, or for one user. `accepted` is the users whom the file names."""
    owners = {
        key.public_data: f"identity.{provider}"
        for provider, entry in accepted
        if isinstance(key := getattr(entry, "key", None), asyncssh.SSHKey)
    }
    for name, connector in connectors.items():
        place = f"connectors.{name}"
        for key in connector.keys:
            if (owner := owners.setdefault(key.public_data, place)) != place:
                reader.error(f"{place}.keys", f"the key {key.get_fingerprint()} is also listed under {owner}")
