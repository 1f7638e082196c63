"""python -m benchmarks [NAME...]"""

import dataclasses
import importlib
import json
import pkgutil
import tempfile
from pathlib import Path

import click

from benchmarks import report, suites
from benchmarks.turns import Run

NAMES = tuple(module.name for module in pkgutil.iter_modules(suites.__path__))
# Each takes many minutes, so it runs only when it is named.
LONG = ("evidence", "growth", "soak")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiplies the number of rounds and the size of the data.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--check", is_flag=True, help="Exit 1 if a required figure is missed.")
def main(names: tuple[str, ...], scale: float, as_json: bool, check: bool) -> None:
    """Run the named benchmarks, or all but the long ones: evidence, growth and soak."""
    rows: list[report.Row] = []
    machine = report.machine()
    for name in names or [name for name in NAMES if name not in LONG]:
        click.echo(f"Running {name}...", err=True)
        suite = importlib.import_module(f"{suites.__name__}.{name}")
        with tempfile.TemporaryDirectory(prefix="bastion-bench-") as folder:
            rows += suite.measure(Run(Path(folder), scale))
    if as_json:
        click.echo(json.dumps({"machine": machine, "rows": list(map(dataclasses.asdict, rows))}, indent=2))
    else:
        click.echo(f"{machine}\n\n{report.table(rows)}")
    if check and any(row.met is False for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
