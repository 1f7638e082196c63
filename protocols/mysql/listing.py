"""Lists the tables, columns and routines that a login can see. The server tells an ordinary login no id for any."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

from protocols.contract import FieldMasks, Upstream
from protocols.contract.tables import Listing, Table, TableColumn
from protocols.mysql.analysis.catalogue import SessionState, StatementCatalogue
from protocols.mysql.analysis.expressions import Notes
from protocols.mysql.analysis.facts import SYSTEM, Fact, FactReader, Rows
from protocols.mysql.analysis.relations import table_column
from protocols.mysql.analysis.tokens import Dialect
from protocols.mysql.upstream import log_in
from protocols.sql.catalogue import Ask, TextRows
from protocols.sql.programs import call_of

_OWN = f"table_schema NOT IN {SYSTEM}"
_COLUMNS = (
    "SELECT table_schema, table_name, ordinal_position, column_name, data_type "
    f"FROM information_schema.columns WHERE {_OWN}"
)
_VIEWS = f"SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'VIEW' AND {_OWN}"
_ROUTINES = "SELECT routine_schema, routine_type, routine_name FROM information_schema.routines ORDER BY 3, 2"


async def list_tables(upstream: Upstream) -> Listing:
    with closing(await log_in(upstream)) as server:
        await server.query("SET NAMES utf8mb4, sql_mode = '', sql_select_limit = 18446744073709551615")
        rows, views = await server.query(_COLUMNS), await server.query(_VIEWS)
    return await asyncio.to_thread(_listing, rows, views)


async def doubted_routines(ask: Ask, database: str, vouched: Sequence[str]) -> list[str]:
    """Why each of a database's routines that is not understood is not."""
    ((version, folds),) = await ask("SELECT version(), @@lower_case_table_names")
    notes = Notes(Dialect.of(str(version), folds_tables=folds != "0"))
    (database,) = notes.dialect.folded([database])
    state, facts, doubts = SessionState(database, frozenset(), False, vouched), dict[Fact, Rows](), []
    for schema, kind, name in await ask(_ROUTINES):
        if schema == database:
            script = call_of("function" if kind == "FUNCTION" else "procedure", (database, str(name).lower()), 0)
            catalogue = StatementCatalogue(FactReader(ask, notes.dialect.mariadb), state, notes, facts, inline=True)
            lineage, _ = await catalogue.resolve(script, FieldMasks())
            doubts += [lineage.doubt] if lineage.doubt else []
    return doubts


def _listing(rows: TextRows, views: TextRows) -> Listing:
    columns, is_view = defaultdict[tuple[str, str], list[TableColumn]](list), set(map(tuple, views))
    for schema, table, position, name, kind in rows:
        columns[str(schema), str(table)].append(table_column(str(position), str(name), str(kind)))
    return Listing(tuple(Table(*name, tuple(sorted(own)), name in is_view) for name, own in columns.items()))
