"""`whoami`, `ls` and `config`."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import click

from bastion.base.alias import ALIAS
from bastion.base.clock import stamp
from bastion.cli.io import Invocation, cell
from bastion.cli.tree import Verb, as_json
from bastion.client import ssh_config
from bastion.config.settings import Server
from bastion.identity import commands
from bastion.operations import access, trust
from bastion.operations.instructions import Instructions
from protocols.contract import Code, Refused
from protocols.registry.directions import InstructionStep


@click.command(cls=Verb)
@as_json
async def whoami(call: Invocation) -> None:
    """Show who you are here, and until when."""
    login = call.caller.login
    facts = {key: call.caller.context.get(key) for key in ("user", "provider", "subject")}
    facts.update(groups=login.identity.groups if login else (), roles=call.caller.roles)
    if login:
        facts.update(claims=login.identity.claims, credential=login.credential, expires=stamp(login.deadline.wall))
    await call.show(facts, "\n".join(f"{key:11} {cell(value)}" for key, value in facts.items() if value))


@click.command(cls=Verb)
@as_json
async def ls(call: Invocation) -> None:
    """List the targets that you can reach."""
    rows = [{"id": each.target, **asdict(each)} for each in access.reachable(call.caller)]
    columns = ("target", "protocol", "logins", "verbs", "labels")
    await call.listing(rows, columns, "you have no targets; an administrator can add a grant")


@click.command(cls=Verb, short_help="Print an ssh_config for your targets.")
@click.argument("target", required=False)
@click.option("--known-hosts", is_flag=True, help="Print known_hosts lines instead.")
@click.option("--tls-ca", is_flag=True, help="Print the CA of the bastion's own TLS certificates instead.")
async def config(call: Invocation, target: str | None, known_hosts: bool, tls_ca: bool) -> None:
    """Print an ssh_config for all your targets, ready for ~/.ssh/config or `ssh -F`.

    With a TARGET: its ssh_config, its commands and URLs, or its kubeconfig.
    """
    services = call.caller.services
    reachable = [each for each in access.reachable(call.caller) if target is None or each.target == target.lower()]
    if target and not reachable:
        raise Refused(Code.UNKNOWN_TARGET, f"you have no target called {target!r}; `ls` lists yours")
    hosts = {each.target: each.logins[0] for each in reachable if each.protocol == "ssh" and each.logins}
    if tls_ca:
        await call.say(services.storage.authorities.public("tls"))
        return
    if known_hosts:
        await call.say(trust.known_hosts(services, list(hosts)), end="")
        return
    settings = services.config.settings
    server, instructions = settings.server, Instructions(settings)
    if target and (found := settings.targets[reachable[0].target]).listener:
        token = partial(access.token, call.caller, reachable[0].target, None, once=False) if call.caller.login else None
        file = await found.config_file(
            instructions.directions(reachable[0]), services.storage.authorities.public("tls"), token
        )
        await call.say(file or _script(server, [*instructions.signing_in(), *instructions.reaching(reachable[0])]))
        return
    text = ssh_config.render(server.hostnames[0], server.ssh_port, hosts, [trust.known_hosts_command(services)])
    for each in reachable:
        if each.protocol != "ssh":
            text += f"\n# {each.target}: {shlex.join(['ssh', *instructions.directions(each).forward, ALIAS])}\n"
    await call.say(text, end="")


def _script(server: Server, steps: Sequence[InstructionStep]) -> str:
    address = commands.ssh(server, server.hostnames[0])
    lines = [f"# If your ssh_config has `Host {ALIAS}`, `ssh {ALIAS}` can replace `{address}`."]
    return "\n".join([*lines, *(f"# {step.label}:\n{step.text}" for step in steps)])
