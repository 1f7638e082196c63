"""How to reach each target, as commands that can be pasted. The console and `config` both show these."""

import json
import shlex
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from bastion.config.settings import Settings
from bastion.identity import commands
from bastion.operations.access import ReachableTarget
from protocols.settings.values import bracketed

# These are above the usual ports of servers, and below those that systems give to outgoing connections.
_LOCAL_PORTS = range(20000, 32768)
_LOOPBACK = "127.0.0.1"
_OWN_CA = "bastion-ca.pem"
# Database clients do not look for the system's CAs by themselves.
_SYSTEM_CAS = "/etc/ssl/certs/ca-certificates.crt"
_CLIENTS = {
    "postgres": ("psql",),
    "mysql": ("mysql",),
    "kubernetes": ("kubectl", "get", "pods"),
    **dict.fromkeys(("http", "elasticsearch"), ("sh", "-c", 'curl "$TUNNEL_URL/"')),
}


@dataclass(frozen=True)
class InstructionStep:
    label: str
    text: str
    # Otherwise it is a URL or a setting, to be given to a client.
    is_command: bool = True


def _local_ports(settings: Settings) -> dict[str, int]:
    """Each target has a port of its own, which follows from its name and its bastion, and is no server's here."""
    taken = {target.address.port for target in settings.targets.values()}
    taken |= {address.port for _, address in settings.server.listen if address}
    ports = {}
    for name in sorted(name for name, target in settings.targets.items() if target.protocol != "ssh"):
        start = zlib.crc32(f"{name} {settings.server.hostnames[0]} {settings.server.ssh_port}".encode())
        candidates = (_LOCAL_PORTS[(start + step) % len(_LOCAL_PORTS)] for step in range(len(_LOCAL_PORTS)))
        ports[name] = next((port for port in candidates if port not in taken), _LOCAL_PORTS[0])
        taken.add(ports[name])
    return ports


class Instructions:
    def __init__(self, settings: Settings) -> None:
        self._server = settings.server
        self._host = settings.server.hostnames[0]
        self._signs_in = bool(settings.people)
        self._ports = _local_ports(settings)

    def _ssh(self, *words: str) -> str:
        return commands.ssh(self._server, *words)

    def local_port(self, target: str) -> int:
        return self._ports[target]

    def forward(self, target: str) -> list[str]:
        """ssh's options for a tunnel. The bastion goes by the name, and ignores the port after it."""
        port = self._ports[target]
        return ["-N", "-o", "ExitOnForwardFailure=yes", "-L", f"{port}:{target}:{port}"]

    def signing_in(self) -> list[InstructionStep]:
        if not self._signs_in:
            return []
        by_agent, by_program = commands.agent_login(self._server), commands.program_login(self._server)
        return [
            InstructionStep(
                "For ssh: a certificate lands in your SSH agent, which is started if none is running", by_agent
            ),
            InstructionStep("For bastion connect: this sets up your ~/.ssh/config, until bastion logout", by_program),
        ]

    def listener_url(self, place: ReachableTarget) -> str | None:
        """Where a token for this target is taken, if it is anywhere."""
        if place.protocol in ("ssh", "tcp"):
            return None
        listen, host = self._server.listen, bracketed(self._host)
        if place.protocol not in ("postgres", "mysql"):
            return f"https://{host}:{listen.https.port}/{place.target}/" if listen.https else None
        scheme, address = ("mysql", listen.mysql) if place.protocol == "mysql" else ("postgresql", listen.postgres)
        database = quote(place.database or "", safe="")
        return f"{scheme}://{place.target}@{host}:{address.port}/{database}" if address else None

    def reaching(self, place: ReachableTarget) -> list[InstructionStep]:
        if place.protocol == "ssh":
            return [
                InstructionStep(f"As {login}", self._ssh(f"{login}+{place.target}@{self._host}"))
                for login in place.logins
            ]
        steps = [*self._connect(place), *self._tunnel(place)]
        if url := self.listener_url(place):
            steps += self._listener(place, url)
        if place.protocol == "mcp":
            _, *arguments = shlex.split(self._ssh("-T", f"{place.target}@{self._host}"))
            setting = json.dumps({"command": "ssh", "args": arguments})
            steps.append(InstructionStep("As a stdio server, for any MCP client", setting, is_command=False))
        return steps

    def _connect(self, place: ReachableTarget) -> Iterator[InstructionStep]:
        client = ("--", *_CLIENTS[place.protocol]) if place.protocol in _CLIENTS else ()
        yield InstructionStep("After bastion login", commands.program(self._server, "connect", place.target, *client))
        for login in place.logins[1:]:
            words = (f"{login}+{place.target}", *client)
            yield InstructionStep(f"The same as {login}", commands.program(self._server, "connect", *words))

    def _tunnel(self, place: ReachableTarget) -> Iterator[InstructionStep]:
        yield InstructionStep(
            "Or open a tunnel, and leave it running", self._ssh(*self.forward(place.target), self._host)
        )
        port, label = self._ports[place.target], "Then, in another terminal"
        address, login = f"{_LOOPBACK}:{port}", next(iter(place.logins), place.target)
        if place.protocol == "postgres":
            url = f"postgresql://{quote(login, safe='')}@{address}/{quote(place.database or '', safe='')}"
            yield InstructionStep(label, shlex.join(["psql", url]))
        elif place.protocol == "mysql":
            where = ["-h", _LOOPBACK, "-P", str(port), f"--user={login}"]
            yield InstructionStep(label, shlex.join(["mysql", *where, f"--database={place.database or place.target}"]))
        elif place.protocol == "kubernetes":
            yield InstructionStep(label, f"kubectl --kubeconfig=/dev/null --server=http://{address} get pods")
        elif place.protocol in _CLIENTS:
            yield InstructionStep(label, f"curl http://{address}/")
        elif place.protocol == "tcp":
            yield InstructionStep("Then give your client this address", address, is_command=False)
        else:
            yield InstructionStep(
                "Then give your client this URL, with any key or none", f"http://{address}/", is_command=False
            )

    def _listener(self, place: ReachableTarget, url: str) -> Iterator[InstructionStep]:
        name, own_ca = place.target, not self._server.tls
        if place.protocol == "kubernetes":
            fetch = f"(umask 077; {self._ssh(self._host, 'config', name)} > {name}.kubeconfig)"
            yield InstructionStep(f"Or with no tunnel, fetch a kubeconfig for {url}, with a token in it", fetch)
            yield InstructionStep("Then", f"kubectl --kubeconfig={name}.kubeconfig get pods")
            return
        yield InstructionStep("Or with no tunnel, get a token", f"TOKEN=$({self._ssh(self._host, 'token', name)})")
        if own_ca:
            yield InstructionStep(
                "Fetch the bastion's CA, once", f"{self._ssh(self._host, 'config', '--tls-ca')} > {_OWN_CA}"
            )
        ca_file = _OWN_CA if own_ca else _SYSTEM_CAS
        if place.protocol == "postgres":
            url += f"?sslmode=verify-full&sslrootcert={ca_file}"
            yield InstructionStep("Then", f"PGPASSWORD=$TOKEN {shlex.join(['psql', url])}")
            yield InstructionStep("The URL, for other clients", url.replace("@", ":$TOKEN@", 1), is_command=False)
        elif place.protocol == "mysql":
            assert self._server.listen.mysql
            where = ["--protocol=TCP", "-h", self._host, "-P", str(self._server.listen.mysql.port), "-u", name]
            for vendor, verify in (("MySQL", "--ssl-mode=VERIFY_IDENTITY"), ("MariaDB", "--ssl-verify-server-cert")):
                words = [vendor.lower(), *where, verify, f"--ssl-ca={ca_file}", f"--database={place.database or name}"]
                yield InstructionStep(f"Then, with {vendor}'s own client", f"MYSQL_PWD=$TOKEN {shlex.join(words)}")
        else:
            if place.protocol in _CLIENTS:
                trust = f" --cacert {_OWN_CA}" if own_ca else ""
                yield InstructionStep("Then", f'curl{trust} -H "Authorization: Bearer $TOKEN" {shlex.quote(url)}')
            yield InstructionStep("The URL, with the token as the API key or bearer token", url, is_command=False)
