"""`sessions`."""

import click

from bastion.cli.io import Call
from bastion.cli.tree import Moment, Verb, as_json
from bastion.clock import spell, stamp
from bastion.operations import sessions as operations
from bastion.operations.filters import Filter


@click.command(cls=Verb, short_help="List sessions.")
@click.option("--user")
@click.option("--target")
@click.option("--since", type=Moment(), help="A date, a time, or a length of time ago, such as 2h.")
@click.option("--until", type=Moment(end=True), help="The same. A date includes that day.")
@click.option("--search", metavar="TEXT", help="Only those whose commands, files or screens hold this text.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=200, show_default=True, help="The latest so many.")
@as_json
@click.argument("rest", nargs=-1, metavar="")
@click.pass_obj
async def sessions(
    call: Call,
    user: str | None,
    target: str | None,
    since: int | None,
    until: int | None,
    search: str | None,
    limit: int,
    as_json: bool,
    rest: tuple[str, ...],
) -> None:
    """List your sessions, or everyone's if you are an auditor."""
    if rest and not search:
        raise click.UsageError(f"Got an unexpected word, {rest[0]!r}.")
    # ssh has dropped the quotes round the search.
    wanted = Filter(user, target, since, until, search and " ".join((search, *rest)))
    found = await operations.find(call.caller, wanted, limit + 1)
    rows = [
        {
            **{key: getattr(row, key) for key in ("id", "user", "target", "protocol", "login", "client")},
            "started": stamp(row.started / 1e6),
            "ended": row.ended and stamp(row.ended / 1e6),
            "length": spell(max(row.ended - row.started, 0) / 1e6) if row.ended else "live",
            "reason": row.reason,
        }
        for row in found[-limit:]
    ]
    await call.listing(rows, ("id", "started", "length", "user", "target", "login"), "no session matches", as_json)
    if len(found) > limit:
        await call.note(f"these are the latest {limit}; --limit shows more")
