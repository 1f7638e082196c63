"""`replay` and `watch`."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from typing import cast

import click

from bastion.cli.io import Invocation, shown
from bastion.cli.tree import Verb
from bastion.operations import replay as operations
from bastion.operations import watching
from protocols.contract import Code, Refused
from protocols.transport.tasks import first
from recordings.mirror import TerminalMirror
from recordings.replay import RESTORE, Frame, play


@click.command(cls=Verb, short_help="Play a session back.")
@click.argument("name", metavar="ID")
@click.option("--cast", "form", flag_value="cast", help="Print it as asciicast, for asciinema.")
@click.option("--text", "form", flag_value="text", help="Print its actions, commands and transcript.")
@click.option("--speed", type=click.FloatRange(0.01, 1000), default=1.0, show_default=True)
@click.option("--idle", type=click.FloatRange(0), default=2.0, show_default=True, help="Cut pauses to so many seconds.")
async def replay(call: Invocation, name: str, form: str | None, speed: float, idle: float) -> None:
    """Play a session back, or one step of it (ID.STEP). Statements and requests come first, then what commands printed.

    With a terminal (`ssh -t`): space pauses, `.` steps, `+` and `-` change the speed, and `q` ends.
    """
    opened = await operations.open_for_replay(call.caller, name, form or "play")
    output: AsyncGenerator[bytes | list[Frame], None]
    if form == "text":
        output = call.caller.stream(operations.as_text, opened, shown)
    elif form == "cast":
        output = call.caller.stream(operations.as_cast, opened, "; --text lists its actions")
    else:
        output = call.caller.stream(operations.as_playback, opened, shown, idle)
    try:
        async with contextlib.aclosing(output):
            async for part in output:
                if not isinstance(part, bytes):
                    keys = call.streams.read if call.streams.width else None
                    await play(cast(AsyncIterator[list[Frame]], output), call.streams.write, keys, speed=speed)
                    break
                await call.lines(part)
    except ValueError as error:
        raise Refused(Code.DAMAGED, f"the recording cannot be played: {error}") from None


@click.command(cls=Verb, short_help="Follow a live session.")
@click.argument("name", metavar="ID")
async def watch(call: Invocation, name: str) -> None:
    """Follow a live session, masked as its recording is, until it ends or you press Ctrl-C."""

    async def show() -> None:
        mirror = TerminalMirror(call.streams.width)
        async with contextlib.aclosing(watching.follow(call.caller, name)) as output:
            async for pieces in output:
                text = await call.caller.in_thread(partial(mirror.show, pieces))
                await call.streams.write(text.encode(errors="replace"))

    try:
        await first(show(), call.streams.interrupted())
    finally:
        if call.streams.width:
            await call.streams.write(RESTORE)
