"""`notify status` and `notify test`."""

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import VerbGroup, as_json
from bastion.operations import receivers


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
