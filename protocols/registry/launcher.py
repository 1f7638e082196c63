from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar


@dataclass(frozen=True)
class Launcher:
    """What leads a program on a laptop to the tunnel of `bastion connect`: by default, a loopback port and a URL."""

    # The name of the tunnel's Unix socket, for clients that can use one. They get a port only if the user asks for it.
    socket_name: ClassVar[str | None] = None
    # The variables that the command must not inherit.
    overriding: ClassVar[frozenset[str]] = frozenset()
    # Its sentence in `bastion connect --help`.
    help: ClassVar[str] = ""

    target: str
    login: str
    database: str
    # A private folder that contains the socket, and is removed with the tunnel.
    folder: Path
    # The host and port in front of the socket, if there are any.
    address: tuple[str, int] | None

    def variables(self) -> dict[str, str]:
        """The command's environment. This may write files in `folder`."""
        assert self.address
        host, port = self.address
        return {"TUNNEL_HOST": host, "TUNNEL_PORT": str(port), "TUNNEL_URL": f"http://{host}:{port}"}

    def command(self, words: Sequence[str]) -> Sequence[str]:
        return words

    def hint(self) -> str:
        """How to use the tunnel, for a user who gave no command."""
        return ":".join(map(str, self.address or ()))
