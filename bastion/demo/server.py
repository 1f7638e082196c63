import asyncio
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL

import click
import httpx

from bastion.base.clock import Clock
from bastion.demo.folder import DemoFolder
from bastion.identity.authorities import Authorities

_START_SECONDS = 120
_STOP_SECONDS = 15


class DemoServer:
    """The real server, run as a child process from the demo's files."""

    def __init__(self, folder: DemoFolder, console: str, mark: Mapping[str, str]) -> None:
        self._folder = folder
        self._console = console
        self._command = (sys.executable, "-m", "bastion", "--config", str(folder.config), "serve")
        # The provider is on loopback, where a proxy cannot reach it.
        direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        # Without PYTHONSAFEPATH, a folder called `bastion` in the working directory would be imported.
        self._environment = {**direct, **mark, "PYTHONSAFEPATH": "1"}

    def failure(self, what: str) -> click.ClickException:
        lines = self._folder.log.read_text(errors="replace").splitlines()[-20:]
        return click.ClickException("\n".join([f"{what} The server's log ends:", *lines]))

    def targets_ca(self) -> str:
        """What `ca show targets` prints, without the second that it takes to start."""
        state = self._folder.config.with_name("state")
        for folder in (state, state / "keys"):
            folder.mkdir(0o700, exist_ok=True)
        return Authorities(state / "keys", Clock()).public("targets")

    async def _until_ready(self, child: asyncio.subprocess.Process) -> None:
        deadline = asyncio.get_running_loop().time() + _START_SECONDS
        async with httpx.AsyncClient(trust_env=False) as http:
            while child.returncode is None and asyncio.get_running_loop().time() < deadline:
                with suppress(httpx.TransportError):
                    if (await http.get(f"{self._console}/readyz")).is_success:
                        return
                await asyncio.sleep(0.1)
        raise self.failure("The server did not start.")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.subprocess.Process]:
        self._folder.log.write_bytes(b"")
        # It gets a session of its own, so that Ctrl-C reaches only the demo, which stops things in order.
        with self._folder.log.open("ab") as log:
            child = await asyncio.create_subprocess_exec(
                *self._command, env=self._environment, stdin=DEVNULL, stdout=DEVNULL, stderr=log, start_new_session=True
            )
        try:
            await self._until_ready(child)
            yield child
        finally:
            # A server that will not stop is left to the reaper.
            with suppress(ProcessLookupError, TimeoutError):
                child.terminate()
                await asyncio.wait_for(child.wait(), _STOP_SECONDS)
