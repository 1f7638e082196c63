"""Host blocks for the user's ssh: one for the bastion, and one for each SSH target behind it."""

import re
from collections.abc import Mapping, Sequence

from bastion.base.alias import ALIAS

_WORD = re.compile(r"[\w:][\w.:@$-]*")


def quote(path: object) -> str:
    """A path as an ssh_config value."""
    text = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{text}"'


def render(host: str, port: int, targets: Mapping[str, str], trust: Sequence[str], identity: Sequence[str] = ()) -> str:
    """`targets` maps each SSH target to its default login.

    `trust` has the option lines that say which host CA to believe. They are repeated in each block, so
    that the CA vouches for these names and no others. `identity` has lines for the bastion's block alone.
    """
    for word in (host, *targets, *targets.values()):
        if not _WORD.fullmatch(word):
            raise ValueError(f"{word!r} cannot be written in an ssh_config")
    blocks = [[f"Host {ALIAS}", f"HostName {host}", f"Port {port:d}", *identity, *trust]]
    for target, login in targets.items():
        blocks.append([f"Host {target}", f"User {login}", f"ProxyJump {ALIAS}", *trust])
    return "\n".join("\n    ".join(block) + "\n" for block in blocks)
