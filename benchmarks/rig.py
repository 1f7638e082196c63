"""One sshd, reached by three routes: through OpenSSH as a jump host, and by two ways through the bastion."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.turns import WrongResult
from tests.harness.bastion import POLICY, Bastion
from tests.harness.client import Client
from tests.harness.issuer import Issuer
from tests.harness.routes import Route
from tests.harness.sshd import Sshd

PEER = "OpenSSH"
# Set on the clients and on both sshds, which leaves no leg a choice.
ALGORITHMS = {"KexAlgorithms": "curve25519-sha256", "Ciphers": "aes128-gcm@openssh.com"}
# From 9.5 on, ssh would otherwise send keystrokes on a 20 ms tick.
_CLIENT_OPTIONS = {**ALGORITHMS, "IgnoreUnknown": "ObscureKeystrokeTiming", "ObscureKeystrokeTiming": "no"}
HOSTS_POLICY = POLICY | {"grant": [POLICY["grant"][0] | {"verbs": ["shell", "exec", "upload", "download"]}]}
# Letters and digits may each be the start of a personal value, which is the hard case for a masker.
TYPED = b"tail -n 200 /var/log/nginx/access.log | grep 503\r"


@dataclass(frozen=True)
class Rig:
    home: Path
    """The target's working directory."""
    routes: dict[str, Route]


def succeeded(done: subprocess.CompletedProcess[bytes]) -> None:
    if done.returncode:
        raise WrongResult(f"{done.args} exited with {done.returncode}: {done.stderr!r}")


def at_once(command: list, clients: int, script: bytes = b"") -> tuple[float, list[bytes]]:
    """Runs so many copies of a program: the seconds until the last has ended, and what each one printed."""
    with ExitStack() as stack:
        # Files, so that this process has nothing to do while the clock runs.
        files = [[stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)] for _ in range(clients)]
        for given, _, _ in files:
            os.pwrite(given.fileno(), script, 0)
        start = time.perf_counter()
        running = [subprocess.Popen(command, stdin=given, stdout=out, stderr=err) for given, out, err in files]
        statuses = [process.wait() for process in running]
        seconds, outputs = time.perf_counter() - start, []
        for status, (_, out, err) in zip(statuses, files, strict=True):
            out.seek(0)
            err.seek(0)
            succeeded(subprocess.CompletedProcess(command[0], status, stderr=err.read()))
            outputs.append(out.read())
    return seconds, outputs


def _jumping_client(folder: Path, jump: Sshd, target: Sshd) -> Client:
    hosts = (
        f"Host jump\n  HostName 127.0.0.1\n  Port {jump.port}\n  User deploy\n"
        f"Host web-1\n  HostName 127.0.0.1\n  Port {target.port}\n  ProxyJump jump\n"
    )
    client = Client(folder, hosts, jump.known_hosts + target.known_hosts)
    jump.authorize(client.public_key)
    target.authorize(client.public_key)
    return client


@contextmanager
def running_bastion(folder: Path, config: dict, policy: dict, *hosts: Sshd) -> Iterator[Bastion]:
    """The `hosts` are made to trust it."""
    (folder / "bastion").mkdir()
    with closing(Issuer()) as issuer, closing(Bastion(folder / "bastion", issuer)) as bastion:
        bastion.configure(config, policy)
        for host in hosts:
            host.trust(bastion.local("ca", "show", "targets"))
        bastion.start()
        yield bastion


def resident(bastion: Bastion) -> int:
    """The bytes of memory that all its processes hold."""
    return sum(process.memory_info().rss for process in bastion.daemon.family())


@contextmanager
def ssh_rig(folder: Path, detect: list[str] | None = None) -> Iterator[Rig]:
    """`detect` replaces the three kinds that the policy masks."""
    policy = HOSTS_POLICY | {"mask": [mask | {"detect": detect or mask["detect"]} for mask in HOSTS_POLICY["mask"]]}
    with ExitStack() as stack:
        target = stack.enter_context(closing(Sshd(folder / "target", LogLevel="INFO", **ALGORITHMS)))
        jump = stack.enter_context(closing(Sshd(folder / "jump", LogLevel="INFO", **ALGORITHMS)))
        config = {"targets": {"web-1": target.target(record="all")}}
        bastion = stack.enter_context(running_bastion(folder, config, policy, target))

        ours = bastion.user()
        theirs = stack.enter_context(closing(_jumping_client(folder / "client", jump, target)))
        for client in (ours, theirs):
            options = "".join(f"{key} {value}\n" for key, value in _CLIENT_OPTIONS.items())
            client.config.write_text(options + client.config.read_text())
        routes = (
            Route(PEER, theirs, "deploy@web-1"),
            Route("login+target", ours, "deploy+web-1@bastion"),
            Route("ProxyJump", ours, "deploy@web-1"),
        )
        yield Rig(target.home, {route.name: route for route in routes})
