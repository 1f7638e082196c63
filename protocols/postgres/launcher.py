import shlex
from urllib.parse import quote

from protocols.registry.launcher import Launcher

_PORT = 5432


class PostgresLauncher(Launcher):
    """The variables that lead libpq's programs, and those that read DATABASE_URL, to a tunnel."""

    socket_name = f".s.PGSQL.{_PORT}"
    # The first two would send libpq past the tunnel. The others would have it insist on a protection that ssh gives.
    overriding = frozenset({"PGHOSTADDR", "PGSERVICE"}).union(
        ("PGPASSWORD", "PGCHANNELBINDING", "PGREQUIREAUTH", "PGREQUIREPEER"),
        ("PGSSLROOTCERT", "PGSSLNEGOTIATION", "PGGSSENCMODE"),
    )
    help = """For PostgreSQL the command gets PGHOST, PGPORT, PGUSER, PGDATABASE, PGSSLMODE and DATABASE_URL, which lead
    to a private Unix socket unless --port is given."""

    def variables(self) -> dict[str, str]:
        host, port = self.address or (str(self.folder), _PORT)
        user, database = quote(self.login, safe=""), quote(self.database, safe="")
        where = f"{host}:{port}/{database}?" if self.address else f"/{database}?host={host}&port={port}&"
        return {
            "PGHOST": host,
            "PGPORT": str(port),
            "PGUSER": self.login,
            "PGDATABASE": self.database,
            "PGSSLMODE": "disable",
            "DATABASE_URL": f"postgresql://{user}@{where}sslmode=disable",
        }

    def hint(self) -> str:
        return f"psql {shlex.quote(self.variables()['DATABASE_URL'])}"
