"""Lists the tables and columns that a login can see. The server tells an ordinary login no id for either."""

import asyncio
from collections import defaultdict
from contextlib import closing

from protocols.contract import Upstream
from protocols.contract.tables import Listing, Table, TableColumn
from protocols.mysql.analysis.catalogue import SYSTEM, table_column
from protocols.mysql.upstream import log_in
from protocols.sql.catalogue import TextRows

_OWN = f"table_schema NOT IN {SYSTEM}"
_COLUMNS = (
    "SELECT table_schema, table_name, ordinal_position, column_name, data_type "
    f"FROM information_schema.columns WHERE {_OWN}"
)
_VIEWS = f"SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'VIEW' AND {_OWN}"


async def list_tables(upstream: Upstream) -> Listing:
    with closing(await log_in(upstream)) as server:
        await server.query("SET NAMES utf8mb4, sql_mode = '', sql_select_limit = 18446744073709551615")
        rows, views = await server.query(_COLUMNS), await server.query(_VIEWS)
    return await asyncio.to_thread(_listing, rows, views)


def _listing(rows: TextRows, views: TextRows) -> Listing:
    columns, is_view = defaultdict[tuple[str, str], list[TableColumn]](list), set(map(tuple, views))
    for schema, table, position, name, kind in rows:
        columns[str(schema), str(table)].append(table_column(str(position), str(name), str(kind)))
    return Listing(tuple(Table(*name, tuple(sorted(own)), name in is_view) for name, own in columns.items()))
