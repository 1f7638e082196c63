"""The commands that sign someone in, written with this bastion's address so that they can be pasted."""

import shlex
import sys
from pathlib import Path

from bastion.config.settings import Server
from protocols.settings.values import bracketed, is_loopback


def ssh(server: Server, *words: str) -> str:
    return shlex.join(["ssh", *(() if server.ssh_port == 22 else ("-p", str(server.ssh_port))), *words])


def own_program() -> str:
    """How to run this installation from another terminal, whose PATH may not have it."""
    script = Path(sys.executable).with_name("bastion")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "bastion"])


def program(server: Server, *words: str) -> str:
    """Whoever reaches a bastion on loopback, such as the demo, is on the machine that has its program."""
    return f"{own_program() if is_loopback(server.hostnames[0]) else 'bastion'} {shlex.join(words)}"


def agent_login(server: Server) -> str:
    """Starts an agent first if there is none, since ssh would silently ignore -A."""
    return f'[ -S "$SSH_AUTH_SOCK" ] || eval "$(ssh-agent -s)"; {ssh(server, "-A", server.hostnames[0], "login")}'


def program_login(server: Server) -> str:
    port = "" if server.ssh_port == 22 else f":{server.ssh_port}"
    return program(server, "login", bracketed(server.hostnames[0]) + port)


def key_login(server: Server) -> str:
    key = "~/.ssh/id_ed25519"
    return f'{ssh(server, server.hostnames[0], "login", "--key")} "$(cat {key}.pub)" > {key}-cert.pub'
