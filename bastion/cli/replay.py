"""`replay` and `watch`."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import Verb
from bastion.operations import replay as operations
from bastion.operations import watching
from bastion.operations.steps import SessionStep
from protocols.contract import Code, Refused
from protocols.transport.tasks import first
from recordings import cast
from recordings.mirror import TerminalMirror
from recordings.replay import RESTORE, play
from recordings.storage import Unavailable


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
    steps = await operations.open_for_replay(call.caller, name, form or "play")
    try:
        open_casts = partial(operations.playable, call.caller.services, steps)
        recording = None if form == "text" else await call.caller.in_thread(open_casts)
        if recording is None and form == "cast":
            raise Refused(Code.NO_RECORDING, "this session has no shell or command to play; --text lists its actions")
        lines = None if form == "cast" else operations.statements(call.caller.services, steps)
        if lines is not None:
            await _print_all(call, (f"{line}\n".encode() for line in lines))
        if recording is None:
            for step in steps if lines is None else operations.casts(steps):
                await _print_step(call, step)
        elif form == "cast":
            await _print_all(call, cast.dump(*recording))
        else:
            keys = call.streams.read if call.streams.width else None
            await play(recording[1], call.streams.write, keys, speed=speed, idle=idle)
    except Unavailable as error:
        raise Refused(Code.UNAVAILABLE, str(error)) from None
    except (cast.BadCast, ValueError) as error:
        raise Refused(Code.DAMAGED, f"the recording cannot be played: {error}") from None


async def _print_all(call: Invocation, lines: Iterator[bytes]) -> None:
    while batch := await call.caller.in_thread(lambda: b"".join(itertools.islice(lines, 64))):
        await call.lines(batch)


async def _print_step(call: Invocation, step: SessionStep) -> None:
    lines = await operations.as_text(call.caller, step)
    for start in range(0, len(lines), 500):
        await call.say("\n".join(lines[start : start + 500]))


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
