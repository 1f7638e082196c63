"""The index of whom and what each event concerns, filled from the events that are already sealed."""

from collections.abc import Iterator
from typing import Any

import orjson
import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_BATCH = 5000
_OWN = ("user", "target", "session")
_events = sa.table("events", sa.column("seq"), sa.column("body"))


def upgrade() -> None:
    db = op.get_bind()
    mentions = op.create_table(
        "mentions",
        sa.Column("seq", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text(), primary_key=True),
        # A prefix is looked up as a range, which needs the order of bytes.
        sa.Column("name", sa.Text(collation="C" if db.dialect.name == "postgresql" else None), primary_key=True),
    )
    after = 0
    query = sa.select(_events.c.seq, _events.c.body).order_by(_events.c.seq).limit(_BATCH)
    while batch := db.execute(query.where(_events.c.seq > after)).all():
        if rows := [{"seq": seq, "kind": kind, "name": name} for seq, body in batch for kind, name in _rows(body)]:
            db.execute(sa.insert(mentions), rows)
        after = batch[-1].seq
    op.create_index("ix_mentions_name", "mentions", ["kind", "name", "seq"])
    op.create_index("ix_sessions_ended", "sessions", ["ended", "seq"])


def _rows(body: str | None) -> set[tuple[str, str]]:
    try:
        event = orjson.loads(body or "")
        found = {(kind, name.casefold()[:512]) for kind, name in _names(event) if isinstance(name, str) and name}
        found -= {(key, event.get(key)) for key in _OWN}
    except (AttributeError, KeyError, TypeError, ValueError):
        # It was erased, or it is damaged, which `audit verify` says.
        return set()
    return found | {("owner", name) for kind, name in found if kind == "user" and event["type"] == "session.start"}


def _names(event: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield from ((key, event.get(key)) for key in _OWN)
    yield "user", event.get("requester")
    if isinstance(whom := event.get("of") or event.get("former"), dict):
        yield from ((key, whom.get(key)) for key in (*_OWN, "request"))
    if event["type"] in ("request", "approval", "request.end"):
        yield "request", event.get("request")
    if event.get("session"):
        for each in [event] if event["type"] in ("request", "request.resume") else event.get("approvals") or ():
            yield "use", f"{event['session']} {each.get('request')}"
