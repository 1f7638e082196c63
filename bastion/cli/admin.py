"""An administrator's verbs for the parts of an installation: `hosts`, `nodes` and `notify`."""

from collections.abc import Awaitable
from dataclasses import replace

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import Verb, VerbGroup, as_json, reasoned
from bastion.operations import hosts as host_operations
from bastion.operations import nodes as node_operations
from bastion.operations import receivers


@click.group(cls=VerbGroup, invoke_without_command=True)
@as_json
@click.pass_context
def hosts(context: click.Context, as_json: bool) -> Awaitable[None] | None:
    """List the hosts that have enrolled, or remove one."""
    return None if context.invoked_subcommand else _list(replace(context.obj, as_json=as_json))


async def _list(call: Invocation) -> None:
    columns = ("id", "state", "fleet", "address", "expires", "labels")
    await call.listing(await host_operations.listing(call.caller), columns, "no host is enrolled")


@hosts.command(short_help="Take a host away, and end its sessions.")
@click.argument("name")
@reasoned(required=False)
async def remove(call: Invocation, name: str, reason: str | None) -> None:
    """Take a host away, and end its sessions. Its name is then free for any other key."""
    await host_operations.remove(call.caller, name, reason)
    await call.note(f"{name} is removed; a token that it holds can still enrol another key or name")


@hosts.command()
@click.argument("name")
async def readmit(call: Invocation, name: str) -> None:
    """Let a host that was removed enrol again with the same key."""
    await host_operations.readmit(call.caller, name)
    await call.note(f"{name} may enrol again")


@click.command(cls=Verb, short_help="List the nodes, or forget one that is gone.")
@click.argument("action", type=click.Choice(["forget"]), required=False, metavar="[forget NAME]")
@click.argument("name", required=False, metavar="")
@as_json
async def nodes(call: Invocation, action: str | None, name: str | None) -> None:
    """List the nodes. `forget` is for one that is gone for good, with its disk: its sessions end in the log."""
    if action is None:
        columns = ("id", "state", "relays", "leads", "sessions", "version", "seen")
        await call.listing(await node_operations.listing(call.caller), columns, "no node has run yet")
    elif name is None:
        raise click.UsageError("Name the node to forget.")
    else:
        ended = await node_operations.forget(call.caller, name)
        await call.note(f"{name} is forgotten; open sessions and actions ended: {ended}")


@click.group(cls=VerbGroup)
def notify() -> None:
    """The receivers of notifications."""


@notify.command()
@as_json
async def status(call: Invocation) -> None:
    """List each receiver, with what waits for it and why."""
    rows = await receivers.statuses(call.caller)
    columns = ("id", "events", "state", "waiting", "oldest", "dropped", "next_attempt", "error")
    await call.listing(rows, columns, receivers.NO_RECEIVERS)


@notify.command()
@click.argument("name", metavar="[ID]", required=False)
async def test(call: Invocation, name: str | None) -> int:
    """Send a test message now, to one receiver or to all."""
    failures = await receivers.test(call.caller, name)
    await call.say("\n".join(f"{receiver}: {failure or 'delivered'}" for receiver, failure in failures.items()))
    return int(any(failures.values()))
