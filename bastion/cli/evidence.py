"""`audit`."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import TimeParameter, VerbGroup, as_json, reasoned
from bastion.cli.verdict import verdict
from bastion.operations import evidence, legal_holds
from bastion.operations.filters import EventFilter
from protocols.transport.tasks import first


@click.group(cls=VerbGroup)
def audit() -> None:
    """The audit log."""


def _not_empty(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    """An unset shell variable must not widen an export to everyone."""
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty.")
    return value


def _narrowed(verb: Callable[..., Any]) -> Any:
    for option in (
        click.option("--until", type=TimeParameter(end=True), help="The same. A date includes that day."),
        click.option("--since", type=TimeParameter(), help="A date, a time, or a length of time ago, such as 2h."),
        click.option("--target", callback=_not_empty),
        click.option("--user", callback=_not_empty),
    ):
        verb = option(verb)
    return verb


@audit.command()
@click.option("--format", "form", type=click.Choice(evidence.FORMATS, case_sensitive=False), default="jsonl")
@_narrowed
@click.option("--session", callback=_not_empty, help="Its id, or the start of that.")
@click.option("--type", callback=_not_empty, help="One type of event, such as action or lock.")
@click.option("--with-answers", is_flag=True, help="Add the masked rows and output. A bundle always has them.")
@click.option(
    "--after", "--cursor", type=click.IntRange(0, 2**62), default=0, metavar="SEQ",
    help="Start after this event: the last `seq` that you have.",
)  # fmt: skip
@click.option("--follow", is_flag=True, help="Go on printing events as they come.")
@click.pass_obj
async def export(call: Invocation, /, form: str, with_answers: bool, after: int, follow: bool, **scope: Any) -> None:
    """Print events as JSON lines, as CSV, or as a bundle that can be verified elsewhere."""

    async def send() -> None:
        asked = evidence.Export(form, EventFilter(**scope), with_answers, after, follow)
        async with contextlib.aclosing(evidence.export(call.caller, asked)) as chunks:
            async for chunk in chunks:
                await call.lines(chunk)

    await (first(send(), call.console.interrupted()) if follow else send())


@audit.command()
@click.argument("bundle", required=False)
@click.option("--key", help="With BUNDLE: the line that `audit key` printed, or a file with it.")
@click.option("--checkpoint", multiple=True, metavar="FILE", help="With BUNDLE: an earlier checkpoint to compare.")
@click.option("--extract", metavar="FOLDER", help="With BUNDLE: write its recordings and policies there.")
@click.option("--max-line", metavar="MIB", help="With BUNDLE: the longest line to accept.")
@as_json
@click.pass_obj
async def verify(call: Invocation, /, as_json: bool, **offline: object) -> int:
    """Check every event, checkpoint, recording and policy version: on the server, or in a BUNDLE."""
    if any(offline.values()):
        raise click.UsageError("A bundle is checked where it is, not over ssh: `bastion audit verify FILE --key KEY`.")
    report = await evidence.verify(call.caller)
    await (call.json(asdict(report)) if as_json else call.say("\n".join(verdict(report, "the log"))))
    return 1 if report.problems else 0


@audit.command()
@click.pass_obj
async def checkpoint(call: Invocation) -> None:
    """Print the latest signed checkpoint, to keep somewhere else."""
    await call.lines((await evidence.checkpoint(call.caller)).encode())


@audit.command()
@click.pass_obj
async def key(call: Invocation) -> None:
    """Print the public key that checkpoints and bundles are checked with."""
    await call.say(evidence.key(call.caller))


@audit.command()
@_narrowed
@as_json
@reasoned(required=True)
@click.pass_obj
async def hold(call: Invocation, /, as_json: bool, reason: str, **scope: Any) -> None:
    """Place a legal hold: keep everything, or what matches, from retention."""
    placed = await legal_holds.place(call.caller, EventFilter(**scope), reason)
    await (call.json(placed) if as_json else call.say(f"legal hold {placed['id']} is in place"))
    if not placed["known"]:
        await call.note("the log has no event with that user or target as written; check the spelling")


@audit.command()
@as_json
@click.pass_obj
async def holds(call: Invocation, as_json: bool) -> None:
    """List the legal holds."""
    columns = ("id", "user", "target", "since", "until", "by", "reason")
    await call.listing(await legal_holds.listed(call.caller), columns, "there is no legal hold", as_json)


@audit.command()
@click.argument("name", metavar="ID")
@reasoned(required=True)
@click.pass_obj
async def lift(call: Invocation, name: str, reason: str) -> None:
    """Lift a legal hold. Retention may then erase what it kept."""
    await legal_holds.lift(call.caller, name, reason)
    await call.say(f"legal hold {name.lower()} is lifted")
