"""One twin on the test server, and the connections to it that the tests share."""

from pathlib import Path

from psycopg import pq

from tests.harness.postgres import PASSWORD, by_listener
from tests.leaks.postgres.client import Client
from tests.leaks.twins import LOGIN

HERE = Path(__file__).parent


class Twin:
    def __init__(self, server, name, secrets):
        self.name = name
        self.secrets = secrets
        self.database = server.database((HERE / "schema.sql").read_text(), name=name, owner=LOGIN)
        self.other = self.database.connect()
        self.bastion = None
        self.clients = {}
        export = server.folder / f"{name}.export"
        self.names = {
            "DB_LINK": f"host=127.0.0.1 port={server.port} dbname={name} user={LOGIN} password=''{PASSWORD}''",
            "DB_PORT": server.port,
            "DB_PERSON": secrets.names[0],
            "DB_NAME": name,
            "DB_PASSWORD": PASSWORD,
            "DB_EXPORT": export,
            "DB_SPARE": server.folder / f"{name}.spare",
        }
        columns = (secrets.names, secrets.emails, secrets.diagnoses, secrets.births, secrets.salaries)
        self.other.execute(
            "create temp table secret (n int, name text, email text, diagnosis text, born date, salary int)"
        )
        for n, row in enumerate(zip(*columns, strict=True), 1):
            self.other.execute("insert into secret values (%s, %s, %s, %s, %s, %s)", (n, *row))
        self.other.execute((HERE / "data.sql").read_text())
        self.other.execute(f"copy (select name from secret) to '{export}'")

    def dsn(self, user=None, **options):
        if user is None:
            return self.database.dsn(**options)
        return by_listener(self.bastion, self.name, self.bastion.issuer.token(user), **options)

    def client(self, user=None):
        known = self.clients.get(user)
        if not known or known.link.transaction_status != pq.TransactionStatus.IDLE:
            if known:
                known.close()
            self.clients[user] = Client(self, self.dsn(user))
        return self.clients[user]

    def restore(self):
        """Cases that commit keep to the schema `scratch`."""
        self.other.execute("drop schema scratch cascade; create schema scratch")

    def close(self):
        for client in self.clients.values():
            client.close()
        self.other.close()
