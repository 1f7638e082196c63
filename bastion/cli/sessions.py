from dataclasses import asdict
from typing import Any

import click

from bastion.base.clock import format_duration, stamp
from bastion.cli import tree
from bastion.cli.io import Invocation, cell
from bastion.cli.tree import Verb, as_json
from bastion.operations import sessions as operations
from bastion.operations.filters import EventFilter

_COLUMNS = ("id", "started", "length", "user", "target", "login")


@click.command(cls=Verb, short_help="List sessions.")
@click.option("--user")
@click.option("--target")
@tree.since
@tree.until
@click.option("--search", metavar="TEXT", help="Show the lines that hold this text. It takes the rest of the line.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=200, show_default=True, help="The latest so many.")
@as_json
@click.argument("rest", nargs=-1, metavar="")
async def sessions(call: Invocation, /, search: str | None, limit: int, rest: tuple[str, ...], **scope: Any) -> None:
    """List your sessions, or everyone's if you are an auditor."""
    if rest and not search:
        raise click.UsageError(f"Got an unexpected word, {rest[0]!r}.")
    wanted = EventFilter(search=search and " ".join((search, *rest)), **scope)
    if search is not None and not wanted.search:
        raise click.UsageError("--search needs a text to look for.")
    found = await operations.find(call.caller, wanted, limit + 1)
    rows = [_described(each, searched=bool(search)) for each in found[-limit:]]
    if search and rows and not call.as_json:
        await call.say("\n\n".join(map(_with_lines, rows)))
    else:
        await call.listing(rows, _COLUMNS, "no session matches")
    if len(found) > limit:
        await call.note(f"these are the latest {limit}; --limit shows more")


def _described(found: operations.FoundSession, *, searched: bool) -> dict[str, Any]:
    row = found.session
    matches = [asdict(each) | {"id": f"{row.id}.{each.step}", "time": stamp(each.time / 1e6)} for each in found.matches]
    return {
        **{key: getattr(row, key) for key in ("id", "user", "target", "protocol", "login", "client")},
        "started": stamp(row.started / 1e6),
        "ended": row.ended and stamp(row.ended / 1e6),
        "length": format_duration(max(row.ended - row.started, 0) / 1e6) if row.ended else "live",
        "reason": row.reason,
        **({"matches": matches, "more_matches": found.more} if searched else {}),
    }


def _with_lines(row: dict[str, Any]) -> str:
    lines = ["  ".join(cell(row[name]) for name in _COLUMNS)]
    for each in row["matches"]:
        minutes, seconds = divmod(int(each["at"]), 60)
        where = f"{each['id']}  {each['time']}  {minutes}:{seconds:02d}"
        lines.append(f"  {where}  {each['source']:7}  {cell(each['line'])}")
    if row["more_matches"]:
        lines.append(f"  more lines match than these {len(row['matches'])}; `replay {row['id']} --text` has them all")
    return "\n".join(lines)
