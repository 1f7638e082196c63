"""Verbs over ssh, as the signed-in user."""

from bastion.cli import tree
from bastion.cli.io import Call
from bastion.cli.verbs import root
from bastion.core import Core
from bastion.gate.door import Verbs
from bastion.identity.model import Login
from bastion.operations.caller import Caller
from protocols.ssh.shell import Shell


def verbs_for(core: Core) -> Verbs:
    async def run(login: Login, client: str, command: str, shell: Shell) -> int:
        call, words = Call(Caller(core, login, client), shell), tree.split(command)
        if words == ["help"]:
            words = ["--help"]
        if words and words[0] not in root.commands and not words[0].startswith("-"):
            # Most often this is a command for a host, whose name was mistyped.
            message = (
                f"{shell.user_name!r} is not a target and {words[0][:100]!r} is not a verb; "
                "`ssh bastion ls` lists your targets and `ssh bastion help` the verbs"
            )
            raise call.caller.refusal("unknown-target", message)
        return await tree.run(root, call, words)

    return run
