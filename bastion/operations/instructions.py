"""How to reach each target, as commands that can be pasted. The console and `config` both show these."""

import zlib
from functools import partial
from typing import Self

from bastion.config.settings import Settings
from bastion.identity import commands
from bastion.operations.access import ReachableTarget
from protocols.registry.directions import Directions, InstructionStep
from protocols.transport.pacing import offload_items

# These are above the usual ports of servers, and below those that systems give to outgoing connections.
_LOCAL_PORTS = range(20000, 32768)


def _local_ports(settings: Settings) -> dict[str, int]:
    """Each target has a port of its own, which follows from its name and its bastion, and is no server's here."""
    taken = {target.address.port for target in settings.targets.values()}
    taken |= {address.port for _, address in settings.server.listen if address}
    # From each taken port, a later one to try. Long runs of taken ports are walked only once.
    onward = {port: _after(port) for port in taken if port in _LOCAL_PORTS}
    ports = {}
    for name in sorted(name for name, target in settings.targets.items() if target.protocol != "ssh"):
        start = zlib.crc32(f"{name} {settings.server.hostnames[0]} {settings.server.ssh_port}".encode())
        port, passed = _LOCAL_PORTS[start % len(_LOCAL_PORTS)], []
        if len(onward) == len(_LOCAL_PORTS):
            port = _LOCAL_PORTS[0]
        else:
            while port in onward:
                passed.append(port)
                port = onward[port]
            onward |= dict.fromkeys((*passed, port), _after(port))
        ports[name] = port
    return ports


def _after(port: int) -> int:
    return port + 1 if port + 1 in _LOCAL_PORTS else _LOCAL_PORTS[0]


class Instructions:
    """The steps for signing in, and for reaching each target as its protocol words them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._server = settings.server
        self._ports = _local_ports(settings)

    @classmethod
    async def of(cls, settings: Settings) -> Self:
        """One target's port depends on all the others, so with many this is worked out off the loop."""
        return await offload_items(lambda _: cls(settings), settings.targets)

    def knows(self, reachable: ReachableTarget) -> bool:
        """False for a target that was added after these were made."""
        return reachable.target in self._settings.targets

    def directions(self, reachable: ReachableTarget) -> Directions:
        server, listener = self._server, self._settings.targets[reachable.target].listener
        address = getattr(server.listen, listener) if listener else None
        return Directions(
            reachable.target,
            reachable.logins,
            host=server.hostnames[0],
            local_port=self._ports.get(reachable.target, 0),
            listener_port=address.port if address else None,
            own_ca=not server.tls,
            ssh=partial(commands.ssh, server),
            program=partial(commands.program, server),
        )

    def signing_in(self) -> list[InstructionStep]:
        if not self._settings.people:
            return []
        by_agent, by_program = commands.agent_login(self._server), commands.program_login(self._server)
        return [
            InstructionStep(
                "For ssh: a certificate lands in your SSH agent, which is started if none is running", by_agent
            ),
            InstructionStep("For bastion connect: this sets up your ~/.ssh/config, until bastion logout", by_program),
        ]

    def listener_url(self, reachable: ReachableTarget) -> str | None:
        """Where a token for this target is taken, if it is anywhere."""
        way = self.directions(reachable)
        return self._settings.targets[way.target].listener_url(way) if way.listener_port else None

    def reaching(self, reachable: ReachableTarget) -> list[InstructionStep]:
        return list(self._settings.targets[reachable.target].steps(self.directions(reachable)))
