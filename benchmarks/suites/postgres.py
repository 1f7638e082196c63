"""Point reads by pgbench, and one large result, with columns masked."""

import re
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.postgres_rig import PEER, PostgresRig, postgres_rig
from benchmarks.report import Row, compare
from benchmarks.rig import succeeded
from benchmarks.turns import Run, WrongResult, take_turns
from tests.harness.postgres import binary

_CUSTOMERS = """
create table customers (id int primary key, name text, email text, cpf text, city text, joined date);
insert into customers
select n, 'Customer ' || n, 'customer' || n || '@example.com', to_char(n, 'FM000"."000"."000"-00"'),
       'City ' || n % 500, date '2020-01-01' + n % 2000
from generate_series(1, {rows}) n
"""
_POINT_READ = "select id, email, city from customers where id = {}"
_SECONDS = 2
# The number of clients, pgbench's protocol, and the least speed.
_POINT_READS = {
    "1 client": (1, "simple", 0.33),
    "8 clients": (8, "simple", 0.25),
    "1 client, extended protocol": (1, "extended", None),
    "1 client, prepared": (1, "prepared", None),
}


def _output(name: str, *arguments: object) -> bytes:
    done = subprocess.run([binary(name), *map(str, arguments)], capture_output=True)
    succeeded(done)
    return done.stdout


def _point_reads(script: Path, clients: int, mode: str, dsn: str) -> float:
    """A read's latency. With a fixed number of clients, throughput is its inverse."""
    report = _output("pgbench", "-n", "-f", script, "-M", mode, "-c", clients, "-T", _SECONDS, dsn)
    if not (rate := re.search(rb"tps = ([\d.]+) \(without initial", report)):
        raise WrongResult(f"pgbench gave no rate: {report!r}")
    return clients / float(rate[1])


def _select(sql: str, masked: int, rows: int, route: tuple[str, str]) -> float:
    name, dsn = route
    start = time.perf_counter()
    output = _output("psql", "-XAt", "-c", sql, dsn)
    seconds = time.perf_counter() - start
    wanted = (rows, 0, rows) if name == PEER else (rows, masked * rows, 0)
    if (output.count(b"|City "), output.count(b"|***"), output.count(b"@")) != wanted:
        raise WrongResult(f"the rows by {name} are not what policy asks for")
    return seconds


def _stored(rig: PostgresRig, script: Path, reads: int) -> Iterator[Row]:
    """What one read adds to the state folder. The server is stopped to measure it, so that all is sealed."""

    def sizes() -> dict[str, int]:
        rig.bastion.stop()
        files = {path: path.stat().st_size for path in rig.bastion.state.rglob("*") if path.is_file()}
        recorded = sum(size for path, size in files.items() if path.is_relative_to(rig.bastion.state / "recordings"))
        rig.bastion.start()
        return {"in all": sum(files.values()), "events": sum(files.values()) - recorded, "recording": recorded}

    before = sizes()
    _output("pgbench", "-n", "-f", script, "-t", reads, rig.dsns["listener"])
    for part, size in sizes().items():
        yield Row(f"Stored for each point read: {part}", "listener", "bytes", round((size - before[part]) / reads))


def measure(run: Run) -> Iterator[Row]:
    rows, rounds = run.scaled(300_000), run.scaled(3)
    script = run.folder / "point.sql"
    script.write_text(f"\\set id random(1, {rows})\n{_POINT_READ.format(':id')}\n")
    with postgres_rig(run.folder, _CUSTOMERS.format(rows=rows)) as rig:
        routes = {name: (name, dsn) for name, dsn in rig.dsns.items()}
        for route in (*routes.values(), *rig.far_dsns.items()):
            _select(_POINT_READ.format(1), 1, 1, route)
        yield from _stored(rig, script, run.scaled(10_000))
        for work, (clients, mode, least_speed) in _POINT_READS.items():
            samples = take_turns(rig.dsns, rounds, partial(_point_reads, script, clients, mode))
            yield from compare(f"Masked point read, {work}", samples, least_speed=least_speed)
        samples = take_turns(rig.far_dsns, rounds, partial(_point_reads, script, 1, "simple"))
        yield from compare("Masked point read, 1 client, 1 ms to the target", samples)
        samples = take_turns(routes, run.scaled(5), partial(_select, "select * from customers", 3, rows))
        yield from compare(f"{rows:,} rows, three columns masked", samples, least_speed=0.55)
