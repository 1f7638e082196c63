"""Runs the user's own OpenSSH programs."""

import os
import pwd
import re
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
import trio


@dataclass(frozen=True)
class SshResult:
    """How a program ended, and what it printed."""

    # The status is as a shell reports it.
    status: int
    output: bytes


@dataclass(frozen=True)
class SshEndpoint:
    """Where ssh would connect for a name, once the user's config is applied."""

    host: str
    port: int
    # Option lines that say how to get there.
    proxy: tuple[str, ...]
    known_hosts: tuple[str, ...]
    # Whether the config says anything about where the name leads.
    configured: bool


async def supervise(argv: Sequence[str], capture: bool = False) -> SshResult:
    """Runs a program on this process's terminal. Signals are passed to it, so that it ends first and tidies up."""
    output = bytearray()
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        try:
            child = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE if capture else None)
        except OSError as error:
            raise click.ClickException(f"Cannot run {argv[0]}: {error.strerror}. Install the OpenSSH client.") from None

        async def pass_signals() -> None:
            async for number in signals:
                child.send_signal(signal.Signals(number))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_signals)
            if child.stdout:
                async with child.stdout:
                    async for data in child.stdout:
                        output += data
            status = await child.wait()
            nursery.cancel_scope.cancel()
    return SshResult(status if status >= 0 else 128 - status, bytes(output))


def _account_folder() -> Path:
    """The ~/.ssh that ssh uses: it goes by the passwd entry, whatever $HOME says."""
    with suppress(KeyError):
        return Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")
    return Path.home() / ".ssh"


class Ssh:
    """The user's ssh with one config file: the one given, or the one under $HOME."""

    def __init__(self, config: Path | None) -> None:
        self.folder = Path.home().absolute() / ".ssh"
        self.config = config.absolute() if config else self.folder / "config"

    @property
    def command(self) -> list[str]:
        # -F also switches off the system's config, so it is given only when ssh would look elsewhere.
        if self.config == _account_folder() / "config":
            return ["ssh"]
        return ["ssh", "-F", str(self.config) if self.config.exists() else os.devnull]

    async def resolve(self, name: str, port: int | None = None) -> SshEndpoint:
        outcome = await supervise([*self.command, "-GT", *([f"-p{port}"] if port else []), "--", name], True)
        if outcome.status:
            raise click.ClickException(f"ssh cannot work out its settings for {name} from {self.config}.")
        lines = (line.partition(" ") for line in os.fsdecode(outcome.output).splitlines())
        found = {key: value for key, _, value in lines}
        proxy = tuple(f"{key} {found[key.lower()]}" for key in ("ProxyJump", "ProxyCommand") if key.lower() in found)
        # The paths are printed unquoted, and may contain spaces.
        files = re.split(r" (?=/)", found.get("userknownhostsfile", ""))
        return SshEndpoint(
            host=found["hostname"],
            port=int(found["port"]),
            proxy=proxy,
            known_hosts=tuple(self._under_home(Path(file)) for file in files if file.startswith("/")),
            configured=(found["hostname"], found["port"]) != (name, "22") or bool(proxy) or "hostkeyalias" in found,
        )

    def _under_home(self, file: Path) -> str:
        return str(self.folder / file.name if file.parent == _account_folder() else file)
