"""Point reads and one large result by the `mariadb` client, with columns masked."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from benchmarks import customers
from benchmarks.delay import delayed
from benchmarks.haproxy import PEER, haproxy
from benchmarks.report import Row, compare
from benchmarks.rig import at_once, running_bastion
from benchmarks.turns import Run, WrongResult, take_turns
from tests.harness.mysql import MariaDB, Way, by_listener, listener, token

_POINT_READ = "select id, email, city from customers where id = {};\n"
_READS = 1600


def _select(script: str, clients: int, rows: int, hidden: int, route: tuple[str, Way]) -> float:
    name, way = route
    # Without --quick the client would gather a whole result before it printed any.
    command = [*way.command(), "--batch", "--skip-column-names", "--quick", way.database]
    seconds, outputs = at_once(command, clients, script.encode())
    if not all(customers.as_due(output, rows, 0 if name == PEER else hidden) for output in outputs):
        raise WrongResult(f"the rows by {name} are not what policy asks for")
    return seconds


def measure(run: Run) -> Iterator[Row]:
    rows, dice = run.scaled(300_000), random.Random(0)
    with ExitStack() as stack:
        server = stack.enter_context(closing(MariaDB(run.folder, innodb_buffer_pool_size="128M")))
        shop = server.database(customers.as_sql(rows))
        far = f"127.0.0.1:{stack.enter_context(delayed(run.folder, server.port))}"
        addresses = {"shop": server.address, "far": far}
        config = listener() | {"targets": {name: shop.target("reader", address=to) for name, to in addresses.items()}}
        policy = customers.policy(*addresses, logins=["reader"])
        bastion = stack.enter_context(running_bastion(run.folder, config, policy))

        def routes_to(target: str) -> dict[str, tuple[str, Way]]:
            port = stack.enter_context(haproxy(run.folder, "mode tcp", f"server shop {addresses[target]}"))
            return {
                PEER: (PEER, replace(shop.direct("reader"), port=port, ca_file=server.ca_file)),
                "listener": ("listener", by_listener(bastion, target, token(bastion.user(), target), shop.name)),
            }

        routes = routes_to("shop")
        for work, clients, ways, least_speed in (
            ("1 client", 1, routes, 0.2),
            ("8 clients", 8, routes, 0.2),
            ("1 client, 1 ms to the target", 1, routes_to("far"), None),
        ):
            reads = run.scaled(_READS // clients)
            script = "".join(_POINT_READ.format(dice.randint(1, rows)) for _ in range(reads))
            samples = take_turns(ways, run.scaled(3), partial(_select, script, clients, reads, 1))
            yield from compare(f"MySQL: masked point read, {work}", samples, count=reads, least_speed=least_speed)
        samples = take_turns(routes, run.scaled(5), partial(_select, "select * from customers", 1, rows, 3))
        yield from compare(f"MySQL: {rows:,} rows, three columns masked", samples, least_speed=0.4)
