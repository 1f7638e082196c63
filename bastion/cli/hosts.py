"""`hosts`, `hosts remove` and `hosts readmit`."""

from collections.abc import Awaitable
from dataclasses import replace

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import VerbGroup, as_json, reasoned
from bastion.operations import hosts as operations


@click.group(cls=VerbGroup, invoke_without_command=True)
@as_json
@click.pass_context
def hosts(context: click.Context, as_json: bool) -> Awaitable[None] | None:
    """List the hosts that have enrolled, or remove one."""
    return None if context.invoked_subcommand else _list(replace(context.obj, as_json=as_json))


async def _list(call: Invocation) -> None:
    columns = ("id", "state", "fleet", "address", "expires", "labels")
    await call.listing(await operations.listing(call.caller), columns, "no host is enrolled")


@hosts.command(short_help="Take a host away, and end its sessions.")
@click.argument("name")
@reasoned(required=False)
async def remove(call: Invocation, name: str, reason: str | None) -> None:
    """Take a host away, and end its sessions. Its name is then free for any other key."""
    await operations.remove(call.caller, name, reason)
    await call.note(f"{name} is removed; a token that it holds can still enrol another key or name")


@hosts.command()
@click.argument("name")
async def readmit(call: Invocation, name: str) -> None:
    """Let a host that was removed enrol again with the same key."""
    await operations.readmit(call.caller, name)
    await call.note(f"{name} may enrol again")
