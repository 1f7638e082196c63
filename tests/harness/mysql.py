"""Debian's MariaDB and conda-forge's MySQL on loopback, and the ways to reach them directly and through a bastion.

    shop = mariadb.database("create table t (n int)")
    bastion = start_bastion(listener() | {"targets": {"shop": shop.target()}}, policy)
    ana = bastion.user("ana")
    by_listener(bastion, "shop", token(ana, "shop")).connect()    # or by_forward(ana, "shop"), or shop.direct()

Each of the three is a `Way`, which opens PyMySQL or Connector/Python, or gives the options of a vendor's programs.
"""

import getpass
import os
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pymysql
from pymysql.constants import CLIENT

from tests.harness import postgres
from tests.harness.daemon import Daemon, free_port, program
from tests.harness.postgres import listener_ca, make_certificate, token
from tests.harness.waiting import until

__all__ = ["MariaDB", "MySQL", "Way", "binary", "by_forward", "by_listener", "listener", "listener_port", "token"]

ORACLE = Path(__file__).parents[2] / ".heavy/mysql/bin"
SUPERUSER = "admin"
# `app` has every right on what `database` makes. `reader` may read it.
LOGINS = {"app": "all", "reader": "select, show view"}
PASSWORD = "upstream pass-w0rd"
SETTINGS = {
    "bind_address": "127.0.0.1",
    "skip_name_resolve": "ON",
    "character_set_server": "utf8mb4",
    "default_time_zone": "+00:00",
    "local_infile": "ON",
    "max_allowed_packet": "128M",
    "innodb_buffer_pool_size": "32M",
    "innodb_flush_log_at_trx_commit": "0",
    "innodb_doublewrite": "OFF",
    "innodb_use_native_aio": "OFF",
}


def binary(vendor, name):
    """The program that MySQL calls `name`, from the vendor `mariadb` or `mysql`."""
    if vendor == "mariadb":
        return program({"mysql": "mariadb", "mysqld": "mariadbd"}.get(name) or name.replace("mysql", "mariadb-"))
    assert (ORACLE / name).exists(), "MySQL is not installed: run `etc/heavy/mysql .heavy`"
    return str(ORACLE / name)


@dataclass(frozen=True)
class Way:
    """With `ca_file` it is by verified TLS, and else with no TLS."""

    port: int
    user: str
    password: str = ""
    database: str | None = None
    ca_file: Path | None = None

    def _login(self):
        return {"host": "127.0.0.1", "port": self.port, "user": self.user, "password": self.password}

    def _tls(self):
        if not self.ca_file:
            return {"ssl_disabled": True}
        return {"ssl_ca": str(self.ca_file), "ssl_verify_cert": True, "ssl_verify_identity": True}

    def connect(self, **options):
        """By PyMySQL, with autocommit."""
        return pymysql.connect(
            **self._login() | self._tls() | {"database": self.database, "autocommit": True} | options
        )

    def connector(self, **options):
        """By Connector/Python, with autocommit. Its `cursor(prepared=True)` prepares on the server."""
        import mysql.connector

        # It would pick a collation by the greeting's version, and MariaDB 10 lacks MySQL 8's.
        usual = {"database": self.database, "autocommit": True, "use_pure": True, "collation": "utf8mb4_general_ci"}
        return mysql.connector.connect(**self._login() | self._tls() | usual | options)

    def command(self, vendor="mariadb", name="mysql"):
        """A vendor's program with the options that connect it. The database is not among them."""
        if vendor == "mariadb":
            tls = ["--ssl-verify-server-cert"] if self.ca_file else ["--skip-ssl"]
        else:
            tls = ["--ssl-mode=VERIFY_IDENTITY"] if self.ca_file else ["--ssl-mode=DISABLED", "--get-server-public-key"]
        tls += [f"--ssl-ca={self.ca_file}"] if self.ca_file else []
        login = [f"--{key}={value}" for key, value in self._login().items() if value]
        return [binary(vendor, name), "--no-defaults", "--default-character-set=utf8mb4", *login, *tls]


class Server:
    """Takes logins with or without TLS. `settings` are server settings, and win over the defaults."""

    vendor = ""
    own = ()

    def __init__(self, folder, **settings):
        self.folder = folder
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.ca_file = folder / "ca.crt"
        self.password_file = folder / "password"
        self.password_file.touch(0o600)
        self.password_file.write_text(PASSWORD)
        # The only folder in which the server reads and writes files for a statement.
        self.files = folder / "files"
        self.files.mkdir()
        make_certificate(folder)
        logins = [f"create user {login} identified by '{PASSWORD}';" for login in (SUPERUSER, *LOGINS)]
        (folder / "init.sql").write_text("\n".join([*logins, f"grant all on *.* to {SUPERUSER} with grant option;\n"]))
        base = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", *self.own]
        base += [f"--user={getpass.getuser()}"] if os.getuid() == 0 else []
        self._initialise(base)
        files = {"ssl_ca": "ca.crt", "ssl_cert": "server.crt", "ssl_key": "server.key", "init_file": "init.sql"}
        paths = {key: folder / name for key, name in files.items()} | {"secure_file_priv": self.files}
        # A socket's path may be about 100 bytes long, so it is given from the data folder.
        place = {"port": self.port, "socket": "socket"}
        options = [f"--{key}={value}" for key, value in (SETTINGS | paths | place | settings).items()]
        log = folder / "log"
        command = [binary(self.vendor, "mysqld"), *base, *options]
        self.daemon = Daemon(command, log, lambda: b"ready for connections" in log.read_bytes(), cwd=folder)
        self.maintenance = Database(self, "mysql", SUPERUSER)

    def database(self, sql="", *, name=None, owner="app"):
        """A new database in which `owner` has run `sql`."""
        made = Database(self, name or f"db{secrets.token_hex(4)}", owner)
        grants = [f"grant {rights} on `{made.name}`.* to {login}" for login, rights in LOGINS.items()]
        self.maintenance.run("; ".join([f"create database `{made.name}`", *grants]))
        if sql:
            made.run(sql, owner)
        return made

    @property
    def log(self):
        return self.daemon.output

    def close(self):
        self.daemon.kill()
        shutil.rmtree(self.folder / "data")


class MariaDB(Server):
    """Logins are by mysql_native_password."""

    vendor = "mariadb"
    own = ("--innodb-log-file-size=16M", "--debug-no-sync")

    def _initialise(self, base):
        command = [program("mariadb-install-db"), *base, "--skip-test-db", "--skip-name-resolve"]
        subprocess.run(command, check=True, capture_output=True)


class MySQL(Server):
    """Logins are by caching_sha2_password. New ones may be by mysql_native_password."""

    vendor = "mysql"
    own = ("--mysqlx=OFF", "--skip-log-bin", "--mysql-native-password=ON", "--innodb-redo-log-capacity=32M")

    def _initialise(self, base):
        subprocess.run([binary("mysql", "mysqld"), *base, "--initialize"], check=True, capture_output=True)


@dataclass(frozen=True)
class Database:
    server: Server
    name: str
    owner: str

    def direct(self, login=None):
        return Way(self.server.port, login or self.owner, PASSWORD, self.name)

    def connect(self, login=None, **options):
        """A direct PyMySQL connection, by default as the owner and with autocommit."""
        return self.direct(login).connect(**options)

    def run(self, sql, login=SUPERUSER):
        """Run statements directly, and return the rows of the first, if it has any."""
        with self.connect(login, client_flag=CLIENT.MULTI_STATEMENTS) as connection, connection.cursor() as cursor:
            cursor.execute(sql.strip())
            rows = list(cursor.fetchall()) if cursor.description is not None else None
            while cursor.nextset():
                pass
            return rows

    def target(self, *logins, **keys):
        """Its entry under `[targets]`, with these logins or else the owner's."""
        return {
            "protocol": "mysql",
            "address": self.server.address,
            "database": self.name,
            "logins": {login: {"file": self.server.password_file} for login in logins or [self.owner]},
            "ca_file": self.server.ca_file,
        } | keys


def listener():
    """The part of bastion.toml that opens the MySQL listener."""
    return {"listen": {"mysql": f"127.0.0.1:{free_port()}"}}


def listener_port(bastion):
    return int(bastion.config["listen"]["mysql"].rpartition(":")[2])


def by_listener(bastion, user, password, database=None):
    """`user` is `TARGET` or `LOGIN+TARGET`."""
    return Way(listener_port(bastion), user, password, database, listener_ca(bastion))


def by_forward(client, target, login="anyone", database=None):
    """Opens `ssh -L`, which lasts until the client is closed."""
    return Way(postgres.forward(client, target, 3306), login, "", database)


def sleepers(database, mark):
    asleep = f"state = 'User sleep' and info like '%{mark}%' and id <> connection_id()"
    return [thread for [thread] in database.run(f"select id from information_schema.processlist where {asleep}")]


def sleeping(database, mark):
    """Waits for that query to reach its SLEEP, and returns the server's id for its connection."""
    return until(lambda: sleepers(database, mark), "the query to start")[0]
