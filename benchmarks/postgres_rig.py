"""One PostgreSQL, reached through PgBouncer and through the bastion, with verified TLS on every leg."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.harness.bastion import Bastion
from tests.harness.daemon import Daemon, free_port, listening, program
from tests.harness.issuer import Issuer
from tests.harness.postgres import PASSWORD, Database, Postgres, by_listener, listener, token, url

PEER = "PgBouncer"
_POLICY = {
    "grant": [{"id": "read", "users": ["ana"], "targets": ["shop"], "logins": ["reader"]}],
    "mask": [
        {
            "id": "personal",
            "targets": ["shop"],
            "detect": ["cpf", "email", "card"],
            "fields": {"customers.name": "name", "customers.email": "email", "customers.cpf": "cpf"},
        }
    ],
}


@contextmanager
def _pgbouncer(database: Database) -> Iterator[str]:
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
        f"[databases]\nshop = host=127.0.0.1 port={server.port} dbname={database.name}\n[pgbouncer]\n"
        + "".join(f"{key} = {value}\n" for key, value in settings.items())
    )
    command = [program("pgbouncer"), "pgbouncer.ini"]
    daemon = Daemon(command, server.folder / "pgbouncer.log", lambda: listening(port), **server.account)
    try:
        yield url(port, "reader", PASSWORD, "shop", sslmode="verify-full", sslrootcert=server.ca_file)
    finally:
        daemon.kill()


@contextmanager
def postgres_rig(folder: Path, sql: str) -> Iterator[dict[str, str]]:
    """Each route's DSN, to a database in which `sql` has made the table `customers`."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(Postgres(shared_buffers="128MB"))).database(sql)
        database.run("vacuum analyze")
        issuer = stack.enter_context(closing(Issuer()))
        bastion = stack.enter_context(closing(Bastion(folder, issuer)))
        bastion.configure(listener() | {"targets": {"shop": database.target("reader")}}, _POLICY)
        bastion.start()
        yield {
            PEER: stack.enter_context(_pgbouncer(database)),
            "listener": by_listener(bastion, "shop", token(bastion.user(), "shop")),
        }
