"""shop: a real PostgreSQL on loopback, made afresh at each start.

PostgreSQL will not run as root, and the reaper may not see into another account's processes. So a shell of that
account owns the server and its files, and ends both when its standard input closes, however the demo ends.
"""

import asyncio
import os
import pwd
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from bastion.demo import customers, templates
from bastion.demo.folder import write

_START_SECONDS = 120
_NEEDED = ("initdb", "postgres", "psql")
_INSTALLED = ("usr/lib/postgresql/*/bin/initdb", "usr/pgsql-*/bin/initdb", "opt/homebrew/opt/postgresql*/bin/initdb")


def programs() -> Path | None:
    """The folder of PostgreSQL's server programs: the one that BASTION_DEMO_POSTGRES names, or the newest."""
    if named := os.environ.get("BASTION_DEMO_POSTGRES"):
        found = [Path(named, "initdb").absolute()]
    else:
        found = [path for pattern in _INSTALLED for path in Path("/").glob(pattern)]
        found.sort(key=lambda path: [int(number) for number in re.findall(r"\d+", str(path))], reverse=True)
        found += [Path(path).resolve() for path in [shutil.which("initdb")] if path]
    return next((path.parent for path in found if all(path.with_name(name).exists() for name in _NEEDED)), None)


class DemoDatabase:
    """The demo's PostgreSQL server. Without PostgreSQL, `reserved` stays bound and refuses callers."""

    def __init__(self, reserved: socket.socket, log: Path) -> None:
        self.host, self.port = reserved.getsockname()
        self.password = secrets.token_hex(16)
        self.programs = programs()
        self._reserved = reserved
        self._log = log
        self._running: tuple[subprocess.Popen[bytes], Path] | None = None

    def _write_files(self, home: Path) -> dict[str, Any]:
        """Writes the server's files, and returns how to run as their owner."""
        write(home / "run.sh", templates.render("postgres.sh", database=self))
        write(home / "hba.conf", f"host shop shop {self.host}/32 scram-sha-256\n")
        role = f"CREATE ROLE shop LOGIN PASSWORD '{self.password}'"
        write(home / "create.sql", f"{role}\nCREATE DATABASE shop OWNER shop\n")
        if os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        for path in (*home.iterdir(), home):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    @asynccontextmanager
    async def starting(self) -> AsyncIterator[None]:
        """Starts the server without waiting for it, so that the rest of the demo starts meanwhile."""
        if self.programs is None:
            yield
            return
        # Root's own temporary folder may be closed to the account that stands in.
        home = Path(tempfile.mkdtemp(prefix="bastion-shop-", dir="/tmp" if os.geteuid() == 0 else None))
        self._reserved.close()
        self._log.write_bytes(b"")
        try:
            with self._log.open("ab") as log, suppress(OSError, KeyError):
                # Cancelled halfway, asyncio's own way to start it would kill the shell and not its children.
                owner = subprocess.Popen(
                    ("/bin/sh", "run.sh", str(home)),
                    cwd=home,
                    env={"PATH": os.defpath, "LC_ALL": "C"},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                    **self._write_files(home),
                )
                self._running = owner, home
            yield
        finally:
            if self._running:
                assert owner.stdin
                owner.stdin.close()
                await asyncio.to_thread(owner.wait)
            shutil.rmtree(home, ignore_errors=True)

    def _fill(self) -> bool:
        """It uses psql, because tables made in single-user mode get the low OIDs that mark the server's own."""
        where = ("-h", self.host, "-p", str(self.port), "-U", "shop", "-d", "shop")
        with self._log.open("ab") as log:
            done = subprocess.run(
                [f"{self.programs}/psql", "-Xqw", "-vON_ERROR_STOP=1", *where],
                input=templates.render("shop.sql", customers=customers.rows()).encode(),
                env={"PGPASSWORD": self.password, "PGCLIENTENCODING": "UTF8", "PGGSSENCMODE": "disable"},
                stdout=log,
                stderr=log,
            )
        return done.returncode == 0

    async def load_when_ready(self) -> str | None:
        """Waits until it is ready and fills it, or else says why there is no database."""
        if self.programs is None:
            return "PostgreSQL is not installed. On Debian or Ubuntu: apt install postgresql"
        if self._running is None:
            return "PostgreSQL could not be run under an account other than root"
        owner, home = self._running
        deadline = asyncio.get_running_loop().time() + _START_SECONDS
        while owner.poll() is None and asyncio.get_running_loop().time() < deadline:
            with suppress(OSError):
                if (home / "data/postmaster.pid").read_text().split()[-1:] == ["ready"]:
                    if await asyncio.to_thread(self._fill):
                        return None
                    break
            await asyncio.sleep(0.05)
        return f"PostgreSQL did not start. Its log is {self._log}"
