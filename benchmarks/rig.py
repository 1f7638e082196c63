"""One sshd, reached by three routes: through OpenSSH as a jump host, and by two ways through the bastion."""

import subprocess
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


@dataclass(frozen=True)
class Rig:
    home: Path
    """The target's working directory."""
    routes: dict[str, Route]


def succeeded(done: subprocess.CompletedProcess[bytes]) -> None:
    if done.returncode:
        raise WrongResult(f"{done.args} exited with {done.returncode}: {done.stderr!r}")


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
def ssh_rig(folder: Path) -> Iterator[Rig]:
    with ExitStack() as stack:
        target = stack.enter_context(closing(Sshd(folder / "target", LogLevel="INFO", **ALGORITHMS)))
        jump = stack.enter_context(closing(Sshd(folder / "jump", LogLevel="INFO", **ALGORITHMS)))
        issuer = stack.enter_context(closing(Issuer()))
        (folder / "bastion").mkdir()
        bastion = stack.enter_context(closing(Bastion(folder / "bastion", issuer)))
        grant = POLICY["grant"][0] | {"verbs": ["shell", "exec", "upload", "download"]}
        bastion.configure({"targets": {"web-1": target.target(record="all")}}, POLICY | {"grant": [grant]})
        target.trust(bastion.local("ca", "show", "targets"))
        bastion.start()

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
