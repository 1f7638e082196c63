"""Finding sessions. An auditor sees everyone's; others see their own."""

import re
import time
from functools import partial
from typing import Any

import orjson
from sqlalchemy import Row, Select, func, select

from bastion.operations import paging
from bastion.operations.caller import Caller
from bastion.operations.filters import Filter
from bastion.operations.paging import Page
from bastion.operations.search import mentions
from bastion.store.tables import events, open_actions, sessions

_PAGE = 500
_SEARCH_SECONDS = 2
MOST_LIVE = 500


def _visible(caller: Caller, everyones: bool) -> Select[Any]:
    query: Select[Any] = select(sessions)
    if everyones:
        return query
    assert caller.login
    # A name can pass to another account, whose holder must not see what the last one did.
    who = caller.login.identity
    began = events.c.body.contains(_as_stored("provider", who.provider), autoescape=True)
    if who.kind == "person":
        began &= events.c.body.contains(_as_stored("subject", who.subject), autoescape=True)
    return query.filter_by(user=caller.user).join(events, events.c.seq == sessions.c.seq).where(began)


def _as_stored(key: str, value: str) -> str:
    return orjson.dumps({key: value}).decode()[1:-1]


def _sees_everyones(caller: Caller, wanted: Filter) -> bool:
    # An administrator sees which sessions there are, to end one, but nothing of what is in them.
    everyones = "auditor" in caller.roles or ("admin" in caller.roles and not wanted.search)
    if wanted.user and wanted.user.lower() != caller.user.lower() and not everyones:
        caller.require("auditor", "seeing someone else's sessions")
    return everyones


async def find(caller: Caller, wanted: Filter, limit: int) -> list[Row[Any]]:
    """The latest that match, oldest first."""
    everyones = _sees_everyones(caller, wanted)
    await caller.catch_up()
    query = _visible(caller, everyones).order_by(sessions.c.seq.desc()).limit(_PAGE)
    if wanted.user:
        query = query.where(func.lower(sessions.c.user) == func.lower(wanted.user))
    if wanted.target:
        query = query.where(sessions.c.target == wanted.target.lower())
    if wanted.since is not None:
        query = query.where(sessions.c.ended.is_(None) | (sessions.c.ended >= wanted.since))
    if wanted.until is not None:
        query = query.where(sessions.c.started < wanted.until)
    if wanted.search:
        # A search looks into recordings, so it is logged like any other look. Its text is often someone's name.
        await caller.core.trail.commit("search", caller.context, characters=len(wanted.search))

    def page(before: int | None) -> tuple[list[Row[Any]], int | None]:
        with caller.core.vault.store.reading() as db:
            rows = list(db.execute(query if before is None else query.where(sessions.c.seq < before)))
            kept = [row for row in rows if not wanted.search or mentions(caller.core, db, row.id, wanted.search)]
        return kept, rows[-1].seq if len(rows) == _PAGE else None

    found, before = await caller.slowly(partial(page, None))
    while before and len(found) < limit:
        more, before = await caller.slowly(partial(page, before))
        found += more
    return found[:limit][::-1]


async def browse(caller: Caller, wanted: Filter, before: int | None, size: int = paging.SIZE) -> Page[Row[Any]]:
    """One page of those that began in the period. A search stops after a while, and says where to go on."""
    everyones = _sees_everyones(caller, wanted)
    await caller.catch_up()
    query = _visible(caller, everyones)
    if wanted.target:
        query = query.where(sessions.c.target == wanted.target.lower())
    if wanted.since is not None:
        query = query.where(sessions.c.started >= wanted.since)
    if wanted.until is not None:
        query = query.where(sessions.c.started < wanted.until)
    if wanted.search:
        await caller.core.trail.commit("search", caller.context, characters=len(wanted.search))

    def read() -> Page[Row[Any]]:
        with caller.core.vault.store.reading() as db:
            user = (wanted.user and paging.spelling(db, wanted.user)) if everyones else caller.user
            indexed = paging.span(db, sessions.c.seq, wanted.since, wanted.until, before)
            indexed += [sessions.c.user == user] if user else []
            if not wanted.search:
                return paging.read(db, sessions, query, indexed, size)
            page, found = paging.read(db, sessions, query, indexed, _PAGE), []
            deadline = time.monotonic() + _SEARCH_SECONDS
            for row in page.rows:
                found += [row] if mentions(caller.core, db, row.id, wanted.search) else []
                if (len(found) == size or time.monotonic() > deadline) and row is not page.rows[-1]:
                    return Page(found, row.seq)
            return Page(found, page.before)

    return await caller.slowly(read)


async def live(caller: Caller) -> list[Row[Any]]:
    """The latest first."""
    await caller.catch_up()
    # A range, and no ORDER BY, so that the index of writers is used.
    held = select(sessions.c.id).where(sessions.c.writer > "").correlate(None)
    query = _visible(caller, _sees_everyones(caller, Filter())).where(sessions.c.id.in_(held))
    rows = await caller.core.vault.store.read(lambda db: list(db.execute(query)))
    return sorted(rows, key=lambda row: -row.seq)[:MOST_LIVE]


async def terminal_size(caller: Caller, session: Row[Any]) -> tuple[int, int] | None:
    """Of the first terminal that is open in a session, as it began."""
    began = select(events.c.body).join(open_actions, open_actions.c.seq == events.c.seq)
    began = began.where(open_actions.c.session == session.id).order_by(open_actions.c.step).limit(_PAGE)
    for body in await caller.core.vault.store.read(lambda db: db.scalars(began).all()):
        if size := orjson.loads(body).get("terminal"):
            return size[0] or 80, size[1] or 24
    return None


async def one_session(caller: Caller, name: str, *, everyones: bool) -> Row[Any]:
    """By its id, or the start of that."""
    await caller.catch_up()
    start = name.lower()
    query = _visible(caller, everyones).where(sessions.c.id.between(start, start + "~")).limit(2)
    usable = re.fullmatch(r"[a-z2-7]{4,16}", start)
    rows = await caller.core.vault.store.read(lambda db: list(db.execute(query))) if usable else []
    if len(rows) != 1:
        problem = "names more than one session" if rows else "is not a session that you can see"
        raise caller.refusal("unknown-session", f"{name[:64]!r} {problem}; `sessions` lists them")
    return rows[0]
