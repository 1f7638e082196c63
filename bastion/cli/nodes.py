"""`nodes`."""

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import Verb, as_json
from bastion.operations import nodes as operations

_COLUMNS = ("id", "state", "relays", "leads", "sessions", "version", "seen")


@click.command(cls=Verb, short_help="List the nodes, or forget one that is gone.")
@click.argument("action", type=click.Choice(["forget"]), required=False, metavar="[forget NAME]")
@click.argument("name", required=False, metavar="")
@as_json
async def nodes(call: Invocation, action: str | None, name: str | None) -> None:
    """List the nodes. `forget` is for one that is gone for good, with its disk: its sessions end in the log."""
    if action is None:
        await call.listing(await operations.listing(call.caller), _COLUMNS, "no node has run yet")
    elif name is None:
        raise click.UsageError("Name the node to forget.")
    else:
        ended = await operations.forget(call.caller, name)
        await call.note(f"{name} is forgotten; open sessions and actions ended: {ended}")
