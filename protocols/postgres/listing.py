"""Lists a database's tables and columns, with the numbers that they keep when they are renamed, and its routines."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import closing, suppress

from protocols.contract import FieldMasks, Refused, Upstream
from protocols.contract.tables import Listing, Table, TableColumn
from protocols.postgres.analysis.catalogue import CatalogueCache, StatementCatalogue
from protocols.postgres.upstream import log_in
from protocols.sql.catalogue import Ask, TextRows
from protocols.sql.programs import call_of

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
_ROUTINES = """
SELECT nspname, proname, CASE prokind WHEN 'p' THEN coalesce(cardinality(proargmodes), pronargs) ELSE pronargs END
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE p.oid >= 16384 AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
  AND NOT pg_is_other_temp_schema(n.oid) AND NOT EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype IN ('e', 'i'))
ORDER BY 1, 2, 3
"""


async def list_tables(upstream: Upstream) -> Listing:
    with closing(await log_in(upstream, {"client_encoding": "UTF8"})) as server:
        # A pooler may refuse this setting at login, and would pass a lasting one on to its next client.
        rows = await server.query(f"SET LOCAL search_path = pg_catalog; {_TABLES}")
        origin = ""
        with suppress(Refused):
            origin = str((await server.query(f"SET LOCAL search_path = pg_catalog; {_ORIGIN}"))[0][0])
    return await asyncio.to_thread(_listing, rows, origin)


async def doubted_routines(ask: Ask, vouched: Sequence[str]) -> list[str]:
    """Why each routine that is not understood is not. Those of extensions and triggers are left out."""
    cache, doubts = CatalogueCache(), []
    for schema, name, count in await ask(f"SET LOCAL search_path = pg_catalog; {_ROUTINES}"):
        script = call_of("function", (str(schema), str(name)), int(count or 0))
        lineage, _ = await StatementCatalogue(ask, cache, vouched, CatalogueCache).resolve(script, FieldMasks())
        doubts += [lineage.doubt] if lineage.doubt else []
    return doubts


def _listing(rows: TextRows, origin: str) -> Listing:
    tables, parents = [], list[tuple[str, str]]()
    for schema, name, is_view, oid, columns, above in rows:
        own = tuple(TableColumn(*column) for column in json.loads(columns or "[]"))
        tables.append(Table(str(schema), str(name), own, is_view == "t", str(oid)))
        parents += ((str(oid), parent) for parent in (above or "").split())
    return Listing(tuple(tables), tuple(parents), origin, is_whole=True)
