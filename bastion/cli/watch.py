"""`watch`."""

import contextlib
from functools import partial

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import Verb
from bastion.operations import watching
from protocols.transport.tasks import first
from recordings.mirror import TerminalMirror
from recordings.replay import RESTORE


@click.command(cls=Verb, short_help="Follow a live session.")
@click.argument("name", metavar="ID")
@click.pass_obj
async def watch(call: Invocation, name: str) -> None:
    """Follow a live session, masked as its recording is, until it ends or you press Ctrl-C."""

    async def show() -> None:
        mirror = TerminalMirror(call.console.width)
        async with contextlib.aclosing(watching.follow(call.caller, name)) as output:
            async for pieces in output:
                text = await call.caller.slowly(partial(mirror.show, pieces))
                await call.console.write(text.encode(errors="replace"))

    try:
        await first(show(), call.console.interrupted())
    finally:
        if call.console.width:
            await call.console.write(RESTORE)
