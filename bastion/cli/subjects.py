"""`audit subject` and `audit report`."""

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import TimeParameter, Verb, as_json
from bastion.operations import report as reporting
from bastion.operations import subjects

_COLUMNS = ("time", "user", "target", "how", "fields", "shown", "revealed", "purpose", "basis", "approver", "id")
_UNATTRIBUTED_COLUMNS = ("time", "user", "target", "shown", "masked", "revealed", "purpose", "approver", "id")


@click.command(cls=Verb, short_help="List each time that a person's data was returned or asked for.")
@click.argument("value", nargs=-1, required=True)
@click.option("--since", type=TimeParameter(), help="A date, a time, or a length of time ago, such as 2h.")
@click.option("--until", type=TimeParameter(end=True), help="The same. A date includes its day.")
@click.option("--unattributed", is_flag=True, help="List instead the reads that do not say whose data they returned.")
@as_json
@click.pass_obj
async def subject(
    call: Invocation, value: tuple[str, ...], since: int | None, until: int | None, unattributed: bool, as_json: bool
) -> None:
    """List each time that a person's data was returned or asked for.

    VALUE is a CPF, an e-mail address, or a value of a field in [subjects]. Give all of a person's, with commas between.
    """
    found = await subjects.look_up(call.caller, " ".join(value), since, until, unattributed=unattributed)
    await call.note(f"read as {found.reading}")
    rows = found.reads if as_json else [{**read, "time": read["time"][:19] + "Z"} for read in found.reads]
    if unattributed:
        await call.listing(rows, _UNATTRIBUTED_COLUMNS, "no other read is unattributed", as_json)
    else:
        await call.listing(rows, _COLUMNS, "no read is attributed to that value", as_json)
    if found.cut:
        await call.note(f"these are the latest {subjects.MOST_READS}; --until shows earlier ones")
    for gap in found.gaps:
        await call.note(f"not covered: {gap}")
    advice = " (--unattributed lists them)" if found.unattributed and not unattributed else ""
    await call.note(f"reads that could not be attributed to anyone: {found.unattributed}{advice}")


@click.command(cls=Verb, short_help="Print a report on a period, as one HTML page.")
@click.option(
    "--since", type=TimeParameter(), help="A date, a time, or a length of time ago. By default, 30d.", default="30d"
)
@click.option("--until", type=TimeParameter(end=True), help="The same. A date includes that day.")
@click.option("--language", "--lang", type=click.Choice(reporting.LANGUAGES, case_sensitive=False), default="en")
@click.pass_obj
async def report(call: Invocation, since: int, until: int | None, language: str) -> None:
    """Print a report on a period, as one HTML page that needs nothing else and prints well."""
    await call.lines((await reporting.render(call.caller, since, until, language)).encode())
