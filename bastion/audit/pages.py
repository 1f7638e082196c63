"""Reading the log in pages, each its own short transaction, so that a slow reader delays nobody."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Select

from bastion.store.database import Store
from bastion.store.queries import streamed
from bastion.store.tables import events

ROWS = 1000
_CHARACTERS = 1 << 20


def page(store: Store, query: Select[*tuple[Any, ...]], after: int, last: int) -> list[Any]:
    """Blocks. `query` selects `seq` and `body`, at least."""
    rows, size = [], 0
    query = query.where(events.c.seq > after, events.c.seq <= last).order_by(events.c.seq).limit(ROWS)
    with store.reading() as db, contextlib.closing(streamed(db, query)) as found:
        for row in found:
            rows.append(row)
            if (size := size + len(row.body or "")) >= _CHARACTERS:
                break
    return rows


def pages(store: Store, query: Select[*tuple[Any, ...]], after: int, last: int) -> Iterator[list[Any]]:
    while after < last and (rows := page(store, query, after, last)):
        yield rows
        after = rows[-1].seq
