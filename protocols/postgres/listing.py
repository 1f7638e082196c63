"""Lists a database's tables and columns, with the numbers that they keep when they are renamed."""

import asyncio
import json
from contextlib import closing, suppress

from protocols.contract import Refused, Upstream
from protocols.contract.tables import Listing, Table, TableColumn
from protocols.postgres.upstream import log_in
from protocols.sql.catalogue import TextRows

# It is one statement, so that it sees one moment. It takes no lock on the tables that it lists.
_TABLES = """
SELECT nspname, relname, relkind IN ('v', 'm'), c.oid, (
    SELECT json_agg(json_build_array(attnum, attname, typname, ARRAY[t.oid, typbasetype] && '{114,3802}'::oid[])
                    ORDER BY attnum)
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
), (SELECT string_agg(inhparent::text, ' ') FROM pg_inherits WHERE inhrelid = c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND c.oid >= 16384 AND relpersistence <> 't'
"""
# A dump that is restored on another server gets oids that may have meant other tables on the first.
_ORIGIN = "SELECT system_identifier FROM pg_control_system()"


async def list_tables(upstream: Upstream) -> Listing:
    with closing(await log_in(upstream, {"client_encoding": "UTF8"})) as server:
        # A pooler may refuse this setting at login, and would pass a lasting one on to its next client.
        rows = await server.query(f"SET LOCAL search_path = pg_catalog; {_TABLES}")
        origin = ""
        with suppress(Refused):
            origin = str((await server.query(f"SET LOCAL search_path = pg_catalog; {_ORIGIN}"))[0][0])
    return await asyncio.to_thread(_listing, rows, origin)


def _listing(rows: TextRows, origin: str) -> Listing:
    tables, parents = [], list[tuple[str, str]]()
    for schema, name, is_view, oid, columns, above in rows:
        own = tuple(TableColumn(*column) for column in json.loads(columns or "[]"))
        tables.append(Table(str(schema), str(name), own, is_view == "t", str(oid)))
        parents += ((str(oid), parent) for parent in (above or "").split())
    return Listing(tuple(tables), tuple(parents), origin, is_whole=True)
