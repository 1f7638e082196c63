"""Pages of a table that is ordered by `seq`, each at a cost that does not grow with the table.

A page walks the indexes of one name backwards, and for only so far. The rest of the filter can leave it short or
empty, and its `before` then says where to go on.
"""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, func, select, union

from bastion.operations.filters import Selection
from bastion.store.database import Record
from bastion.store.tables import events

T = TypeVar("T")
SIZE = 50
REACH = 5000
_END = 2**62
# The first and the last sequence number.
Span = tuple[int, int]


@dataclass(frozen=True)
class Page(Generic[T]):
    """Some rows, the latest first, and the `seq` before which the next page begins."""

    rows: list[T]
    before: int | None


def read(
    db: Connection, query: Select[Any], seq: ColumnElement[int], selection: Selection, span: Span, size: int = SIZE
) -> Page[Record]:
    """`seq` is the column of `query` that the selection's sources give."""
    rows: list[Record] = []
    # Most pages are filled by the nearest rows, and then the rest of the reach is not walked.
    for reach in (size + 1, max(REACH, size + 1)):
        found = query.where(selection.condition, seq.in_(walk(selection, span, reach)))
        if len(rows := list(db.execute(found.order_by(seq.desc()).limit(size + 1)))) > size:
            return Page(rows[:size], rows[size - 1].seq)
    edge = db.scalars(walk(selection, span, reach + 1).offset(reach - 1).limit(2)).all()
    return Page(rows, edge[0] if len(edge) == 2 else None)


def walk(selection: Selection, span: Span, reach: int, *, forwards: bool = False) -> Select[Any]:
    """The last sequence numbers within `span` that may match, or with `forwards` the first."""

    def nearest(source: Select[Any]) -> Select[Any]:
        seq = source.selected_columns[0]
        return source.order_by(seq if forwards else seq.desc()).limit(reach).correlate(None)

    walks = [nearest(each.where(each.selected_columns[0].between(*span))) for each in selection.sources]
    return walks[0] if len(walks) == 1 else nearest(select(union(*(select(w.subquery()) for w in walks)).subquery()))


def span(db: Connection, since: int | None, until: int | None, before: int | None) -> Span:
    """Where in the log a period lies. Times are only nearly in order, so each end is the outermost of many events."""
    time, first, last = events.c.time, 0, _END if before is None else before - 1
    if since is not None:
        earliest = select(events.c.seq).where(time >= since).order_by(time).limit(REACH).subquery()
        first = db.scalar(select(func.min(earliest.c.seq))) or _END
    if until is not None:
        latest = select(events.c.seq).where(time < until).order_by(time.desc()).limit(REACH).subquery()
        last = min(last, db.scalar(select(func.max(latest.c.seq))) or 0)
    return first, last
