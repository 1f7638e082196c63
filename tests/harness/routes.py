"""Runs a case straight to a host and by each way through the bastion, and compares what the client saw."""

import subprocess
from dataclasses import dataclass

from tests.harness.client import Client
from tests.harness.sshd import PROMPT


@dataclass(frozen=True)
class Route:
    name: str
    client: Client
    # As given to ssh, scp, sftp, rsync or git.
    destination: str
    # What to pick, where the destination is the bastion's menu.
    pick: str | None = None

    def ssh(self, *command, options=(), **keywords):
        return self.client.ssh(*options, self.destination, *command, **keywords)

    def start(self, *command, options=(), **keywords):
        return self.client.start("ssh", *options, self.destination, *command, **keywords)

    def shell(self, options=(), **keywords):
        """A terminal at the host's first prompt."""
        terminal = self.client.terminal("ssh", *options, self.destination, **keywords)
        if self.pick:
            terminal.expect(self.pick)
            terminal.type(f"{self.pick}\r")
        terminal.expect(PROMPT)
        return terminal


class Routes:
    def __init__(self, sshd, client, target="web-1", login="deploy"):
        self.direct = Route("direct", sshd.client, f"{login}@direct")
        self.named = Route("named", client, f"{login}+{target}@bastion")
        self.jump = Route("jump", client, f"{login}@{target}")
        self.menu = Route("menu", client, "bastion", pick=target)

    def same(self, case, menu=False):
        """Call `case(route)` for each route, and return the result that all of them must give.

        Of a finished process, that is its stdout, stderr and exit status. `menu` is for interactive shells.
        """
        expected = case(self.direct)
        for route in (self.named, self.jump, self.menu) if menu else (self.named, self.jump):
            assert _seen(case(route)) == _seen(expected), f"the {route.name} route differs from direct"
        return expected

    def same_ssh(self, *command, **keywords):
        return self.same(lambda route: route.ssh(*command, **keywords))


def _seen(result):
    if isinstance(result, subprocess.CompletedProcess):
        return {"stdout": result.stdout, "stderr": result.stderr, "status": result.returncode}
    return result
