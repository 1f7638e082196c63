"""Connections to PostgreSQL that store any text, never wait for ever, and keep the password out of their errors."""

import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict

from bastion.store.errors import StoreError

T = TypeVar("T")
# How long a server may stay silent, unless a transaction asks for longer.
TIMEOUT = 10.0
# Options in the URL override these.
_DEFAULTS = {
    "application_name": "bastion",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    # A standby that has fallen behind would go on admitting someone who has been locked.
    "target_session_attrs": "read-write",
}
_FORM = "write it like postgresql://USER:PASSWORD@HOST:5432/NAME, with %40 for @, %2F for / and %25 for % in a password"
# PostgreSQL's text cannot contain NUL, and an event that could not be stored would stop the log. So NUL is spelt with
# U+FFFF, which is no character, and so is U+FFFF itself.
_ESCAPE = "\uffff"
_ESCAPED = re.compile(f"{_ESCAPE}([01])")
# The driver warns each time that a batch fails, on top of the error that it raises.
logging.getLogger("psycopg").setLevel(logging.ERROR)


class _TextDumper(Dumper):
    def dump(self, obj: str) -> bytes:
        return obj.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0").encode()


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return _ESCAPED.sub(lambda found: _ESCAPE if found[1] == "1" else "\0", text) if _ESCAPE in text else text


class StoreConnection(psycopg.Connection[Any]):
    """A connection with a time limit, since TCP's limits miss a frozen server or proxy whose kernel still answers."""

    timeout = TIMEOUT

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, timeout or self.timeout)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError(f"it did not answer in {self.timeout:.0f} seconds") from None


def parse(url: str) -> dict[str, Any]:
    """Checks the URL here, since libpq's errors quote it, and libpq takes part of a password with @ or / for a host."""
    try:
        found = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
    except (psycopg.Error, ValueError):
        found = None
    misread = url.count("@") > 1 or any("@" in str((found or {}).get(key)) for key in ("host", "dbname"))
    if found is None or misread or not re.fullmatch("[0-9,]*", str(found.get("port", ""))):
        raise StoreError(f"storage.database is not a usable URL, or has an option that libpq lacks; {_FORM}")
    return found


def connect(url: Callable[[], str]) -> StoreConnection:
    """The URL is read afresh, so that its password can be rotated. Transactions are begun by hand."""
    options: dict[str, Any] = _DEFAULTS | parse(url()) | {"client_encoding": "UTF8"}
    try:
        # Prepared statements would tie a transaction to one server connection, which a pooler does not promise.
        connection = StoreConnection.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.Error as error:
        reason = explain(error)
        if password := options.get("password"):
            reason = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", reason)
        raise StoreError(f"the database cannot be reached: {reason}") from None
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise StoreError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    connection.adapters.register_dumper(str, _TextDumper)
    connection.adapters.register_loader("text", _TextLoader)
    return connection


def explain(error: BaseException | None) -> str:
    """The error's message without its details and context, which quote rows and queries."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((primary or str(error)).partition("\n")[0].split())
