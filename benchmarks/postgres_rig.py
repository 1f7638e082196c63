"""One PostgreSQL, reached through PgBouncer and through the bastion, with verified TLS on every leg."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.delay import delayed
from tests.harness.bastion import Bastion
from tests.harness.daemon import Daemon, free_port, listening, program
from tests.harness.issuer import Issuer
from tests.harness.postgres import PASSWORD, Database, Postgres, by_listener, listener, token, url

PEER = "PgBouncer"
_POLICY = {
    "grant": [{"id": "read", "users": ["ana"], "targets": ["shop", "far"], "logins": ["reader"]}],
    "mask": [
        {
            "id": "personal",
            "targets": ["shop", "far"],
            "detect": ["cpf", "email", "card"],
            "fields": {"customers.name": "name", "customers.email": "email", "customers.cpf": "cpf"},
        }
    ],
}


@dataclass(frozen=True)
class PostgresRig:
    bastion: Bastion
    dsns: dict[str, str]
    """Each route's DSN."""
    far_dsns: dict[str, str]
    """The same, with `delay.SECONDS` added to each round trip to the server."""


@contextmanager
def _pgbouncer(database: Database, ports: dict[str, int]) -> Iterator[dict[str, str]]:
    """Gives a DSN for each name, which leads to the database by that port."""
    server, port = database.server, free_port()
    settings = {
        "listen_addr": "127.0.0.1",
        "listen_port": port,
        "unix_socket_dir": "",
        "pool_mode": "session",
        "auth_type": "scram-sha-256",
        "auth_file": "users",
        "client_tls_sslmode": "require",
        "client_tls_cert_file": "server.crt",
        "client_tls_key_file": "server.key",
        "server_tls_sslmode": "verify-ca",
        "server_tls_ca_file": "ca.crt",
    }
    (server.folder / "users").write_text(f'"reader" "{PASSWORD}"\n')
    (server.folder / "pgbouncer.ini").write_text(
        "[databases]\n"
        + "".join(f"{name} = host=127.0.0.1 port={to} dbname={database.name}\n" for name, to in ports.items())
        + "[pgbouncer]\n"
        + "".join(f"{key} = {value}\n" for key, value in settings.items())
    )
    command = [program("pgbouncer"), "pgbouncer.ini"]
    daemon = Daemon(command, server.folder / "pgbouncer.log", lambda: listening(port), **server.account)
    try:
        yield {
            name: url(port, "reader", PASSWORD, name, sslmode="verify-full", sslrootcert=server.ca_file)
            for name in ports
        }
    finally:
        daemon.kill()


@contextmanager
def postgres_rig(folder: Path, sql: str) -> Iterator[PostgresRig]:
    """The routes lead to a database in which `sql` has made the table `customers`."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(Postgres(shared_buffers="128MB"))).database(sql)
        database.run("vacuum analyze")
        issuer = stack.enter_context(closing(Issuer()))
        bastion = stack.enter_context(closing(Bastion(folder, issuer)))
        ports = {"shop": database.server.port, "far": stack.enter_context(delayed(folder, database.server.port))}
        targets = {name: database.target("reader", address=f"127.0.0.1:{port}") for name, port in ports.items()}
        bastion.configure(listener() | {"targets": targets}, _POLICY)
        bastion.start()
        theirs, user = stack.enter_context(_pgbouncer(database, ports)), bastion.user()
        dsns = ({PEER: theirs[name], "listener": by_listener(bastion, name, token(user, name))} for name in ports)
        yield PostgresRig(bastion, *dsns)
