"""What `check --connect` asks a database: the powers of a login, and the columns that it can see."""

import asyncio
import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from protocols.contract import FieldMasks, Upstream
from protocols.mysql import upstream as mysql
from protocols.postgres import upstream as postgres
from protocols.sql.schema import Attribute
from protocols.sql.values import stored

_QUERY_SECONDS = 60

# A role has the powers of any role that it can become.
_POSTGRES_POWERS = """
SELECT DISTINCT power FROM pg_roles, LATERAL (VALUES
    (rolsuper, 'SUPERUSER'), (rolbypassrls, 'BYPASSRLS'), (rolcreaterole, 'CREATEROLE'),
    (rolreplication, 'REPLICATION'),
    (rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_read_all_stats',
        'pg_signal_backend', 'pg_create_subscription', 'rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin'),
        rolname::text)
) AS powers (held, power)
WHERE held AND pg_has_role(oid, 'MEMBER') ORDER BY power
"""
_POSTGRES_COLUMNS = """
WITH RECURSIVE family (member, elder) AS (
    SELECT c.oid, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
    UNION SELECT member, inhparent FROM family JOIN pg_inherits ON inhrelid = elder
), names AS (
    SELECT member, json_agg(ARRAY[nspname, relname] ORDER BY member <> elder) AS names
    FROM family JOIN pg_class c ON c.oid = elder JOIN pg_namespace n ON n.oid = relnamespace GROUP BY member
)
SELECT names, attname, t.typname ~ '^_?jsonb?$' OR typbasetype IN ('json'::regtype, 'jsonb'::regtype),
    relkind IN ('r', 'p', 'f') AND NOT relispartition AND typcategory <> 'B'
FROM names JOIN pg_class c ON c.oid = member JOIN pg_attribute ON attrelid = member JOIN pg_type t ON t.oid = atttypid
WHERE attnum > 0 AND NOT attisdropped ORDER BY names::text, attnum
"""
# MariaDB's JSON is LONGTEXT.
_MYSQL_COLUMNS = """
SELECT table_schema, table_name, column_name, data_type IN ('json', 'longtext'), column_type IN ('tinyint(1)', 'bit(1)')
FROM information_schema.columns WHERE table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')
ORDER BY table_schema, table_name, ordinal_position
"""
_MYSQL_VIEWS = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'VIEW'"
_MYSQL_GRANT = re.compile(r"GRANT (.+?) ON (\*|`(?:[^`]|``)+`)\.", re.DOTALL)


@dataclass(frozen=True)
class Column:
    # The schema and name of its table, then of those that the table inherits from.
    tables: tuple[tuple[str, str], ...]
    attribute: Attribute
    # False where a mask would come from elsewhere, as in a view or a partition, and for a mere flag.
    holds_data: bool

    @property
    def name(self) -> str:
        return ".".join((*self.tables[0], self.attribute.name))

    def is_masked_by(self, *patterns: str) -> bool:
        value = stored(FieldMasks(tuple((pattern, "masked") for pattern in patterns)), self.tables, self.attribute)
        return bool(value.kinds or value.paths)


@dataclass(frozen=True)
class Survey:
    powers: list[str]
    columns: list[Column]


async def of_postgres(upstream: Upstream) -> Survey:
    with closing(await postgres.log_in(upstream, {"search_path": "pg_catalog", "client_encoding": "UTF8"})) as database:
        async with asyncio.timeout(_QUERY_SECONDS):
            powers = [str(power) for (power,) in await database.query(_POSTGRES_POWERS)]
            rows = await database.query(_POSTGRES_COLUMNS)
    columns = [
        Column(
            tuple(map(tuple, json.loads(str(names)))),
            Attribute(str(name), "json" if nested == "t" else "text"),
            own == "t",
        )
        for names, name, nested, own in rows
    ]
    # A superuser is a member of every role.
    return Survey(["SUPERUSER"] if "SUPERUSER" in powers else powers, columns)


async def of_mysql(upstream: Upstream) -> Survey:
    with closing(await mysql.log_in(upstream)) as database:
        async with asyncio.timeout(_QUERY_SECONDS):
            await database.query("SET NAMES utf8mb4, sql_mode = '', sql_quote_show_create = 1")
            grants = await database.query("SHOW GRANTS")
            views = set(map(tuple, await database.query(_MYSQL_VIEWS)))
            rows = await database.query(_MYSQL_COLUMNS)
    columns = [
        Column(
            ((str(schema), str(table)),),
            Attribute(str(name), "json" if nested == "1" else "text"),
            flag == "0" and (schema, table) not in views,
        )
        for schema, table, name, nested, flag in rows
    ]
    powers = {power for (grant,) in grants for power in _mysql_powers(str(grant))}
    # Either stands for dozens of others.
    chief = powers & {"ALL PRIVILEGES on *.*", "SUPER on *.*"}
    return Survey(sorted(chief or powers), columns)


def _mysql_powers(grant: str) -> Iterator[str]:
    """Whatever is held on the whole server or on its own schemas, and the right to pass rights on."""
    if " WITH GRANT OPTION" in grant:
        yield "GRANT OPTION"
    if not (found := _MYSQL_GRANT.match(grant)):
        return
    if found[2] == "*":
        yield from (f"{right} on *.*" for right in re.split(", ?", found[1]) if right != "USAGE")
    elif (schema := found[2].strip("`").replace("\\", "")) in ("mysql", "performance_schema", "sys"):
        yield f"rights in {schema}"
