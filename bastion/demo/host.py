"""web-1: an SSH host that admits only `deploy`, and only with a certificate from the targets CA."""

import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import asyncssh

from bastion.demo import customers, shell
from bastion.demo.folder import write

LOGIN = "deploy"


class _SftpServer(asyncssh.SFTPServer):
    def __init__(self, home: Path, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        super().__init__(channel)
        self._home = os.fsencode(home)

    def map_path(self, path: bytes) -> bytes:
        return os.path.join(self._home, path)

    def exit(self) -> None:
        # scp counts a session that ends with no status as failed.
        self.channel.exit(0)


class _Authenticator(asyncssh.SSHServer):
    def __init__(self, authority: str, connections: set[asyncssh.SSHServerConnection]) -> None:
        self._trusted = asyncssh.import_authorized_keys(f"cert-authority {authority}")
        self._connections = connections

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._connections.add(conn)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self._connection)

    def begin_auth(self, username: str) -> bool:
        self._connection.set_authorized_keys(self._trusted if username == LOGIN else None)
        return True


def _write_files(home: Path) -> None:
    files = {
        "customers.csv": customers.table(),
        # Read after /etc/profile, which sets a prompt with the real machine's name.
        ".bash_profile": f"PS1='{LOGIN}@web-1:\\w$ '\n",
        ".hushlogin": "",
    }
    for name, text in files.items():
        if not (home / name).exists():
            write(home / name, text)


@asynccontextmanager
async def serving(
    listener: socket.socket, key: asyncssh.SSHKey, authority: str, home: Path, mark: Mapping[str, str]
) -> AsyncIterator[None]:
    """`mark` goes into the environment of everything that the host starts."""
    _write_files(home)
    inherited = {name: os.environ[name] for name in ("PATH", "LANG", "TMPDIR") if name in os.environ}
    environment = {**inherited, **mark, "HOME": str(home), "USER": LOGIN, "LOGNAME": LOGIN}
    connections: set[asyncssh.SSHServerConnection] = set()
    server = await asyncssh.listen(
        sock=listener,
        server_factory=partial(_Authenticator, authority, connections),
        server_host_keys=[key],
        process_factory=partial(shell.serve, home, environment),
        sftp_factory=partial(_SftpServer, home),
        encoding=None,
        line_editor=False,
        agent_forwarding=False,
        gss_host=None,
        config=None,
    )
    try:
        yield
    finally:
        server.close()
        for connection in list(connections):
            connection.close()
            await connection.wait_closed()
