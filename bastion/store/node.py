"""A node's name. It belongs to the state folder, since it stands for the journals and recordings there."""

import re
import secrets
import socket
from pathlib import Path

from bastion.base.disk import locked, write_whole


def node_name(state: Path) -> str:
    """Blocks."""
    path = state / "node"
    if not path.exists():
        with locked(state / "migration.lock"):
            if not path.exists():
                host = re.sub("[^a-z0-9-]", "", socket.gethostname().lower().partition(".")[0])[:48] or "node"
                write_whole(path, f"{host}-{secrets.token_hex(3)}\n".encode())
    return path.read_text().strip()
