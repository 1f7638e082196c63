"""Pages cost the same however long the log is, and leave nothing out."""

import asyncio
from dataclasses import replace

import pytest
from sqlalchemy import event

from bastion.base.clock import Clock
from bastion.loader import load
from bastion.operations import browsing, paging, sessions, timeline
from bastion.operations.caller import Caller
from bastion.operations.filters import EventFilter
from bastion.services import open_services

# Each session has ten events. Every 29th is someone else's, on another target, and each time is a little out of order.
GROW = """
with recursive n(i) as (select ? union all select i + 1 from n where i < ?)
insert into events (seq, time, digest, body, id, type, user, target, session)
select i, 1000 * (i + i * 7 % 5), x'', json_object('type', 'action', 'step', i % 10, 'decision', 'deny'), i,
    case when i % 10 = 1 then 'session.start' else 'action' end, iif(i / 10 % 29, 'busy', 'rare'),
    iif(i / 10 % 29, 'shop', 'seldom'), 'abcd' || replace(replace(replace(replace(printf('%07d', i / 10),
    '0', 'w'), '1', 'x'), '8', 'y'), '9', 'z') from n
"""
INDEX = """
insert or ignore into sessions (id, seq, user, target, protocol, started, ended)
select session, seq, user, target, 'ssh', time, time from events where type = 'session.start'
"""
FILTERS = [
    *(
        EventFilter(),
        EventFilter("rare"),
        EventFilter("nobody"),
        EventFilter(target="seldom"),
        EventFilter("busy", "seldom"),
    ),
    *(EventFilter(until=900_000), EventFilter(since=1), EventFilter("rare", since=500_000, until=1_500_000)),
]


def grow(services, first, last):
    with services.storage.store.writing() as db:
        db.exec_driver_sql(GROW, (first, last))
        db.exec_driver_sql(INDEX)


@pytest.fixture
def run(start_bastion, monkeypatch):
    async def nothing(caller):
        """These rows are not a signed log, so nothing can be sealed onto them."""

    monkeypatch.setattr(Caller, "seal_log", nothing)
    monkeypatch.setattr(paging, "REACH", 200)
    files, _ = load(start_bastion(serve=False).config_file)

    async def within(test):
        async with open_services(files, Clock()) as services:
            await test(Caller(services))

    return lambda test: asyncio.run(within(test))


def looks(caller):
    for wanted in FILTERS:
        yield f"sessions {wanted}", sessions.browse(caller, wanted, None)
        for kind in (None, "action", "alert"):
            yield f"log {wanted} {kind}", browsing.page(caller, replace(wanted, type=kind), None)
    yield "one session's events", browsing.page(caller, EventFilter("busy", session="abcdwwwwww5", type="action"), None)
    yield "timeline", timeline.open_page(caller, "abcdwwwwww5", 0)
    yield "live", sessions.live(caller)
    yield "state", browsing.state(caller)
    yield "alerts", browsing.alerts(caller, 5)
    yield "charts", browsing.recent_activity(caller, 30, 24)


@pytest.mark.slow
def test_the_work_for_a_page_does_not_grow_with_the_log(run):
    async def test(caller):
        steps = []

        @event.listens_for(caller.services.storage.store._database._engine, "checkout")
        def count(connection, *_):
            connection.set_progress_handler(lambda: steps.append(1), 100)

        async def work():
            found = {}
            for name, look in looks(caller):
                steps.clear()
                await look
                found[name] = len(steps)
            return found

        grow(caller.services, 1, 20_000)
        small = await work()
        grow(caller.services, 20_001, 100_000)
        assert any(small.values())
        assert {name: (small[name], n) for name, n in (await work()).items() if n > 1.5 * small[name] + 5} == {}

    run(test)


def test_page_after_page_gives_each_match_once(run):
    async def walk(read):
        page = await read(None)
        rows = page.rows
        while page.before:
            page = await read(page.before)
            rows += page.rows
        return rows

    def matches(wanted, row):
        named = wanted.user in (None, row.user) and wanted.target in (None, row.target)
        return named and (wanted.since or 0) <= row.time < (wanted.until or 10**12)

    async def test(caller):
        grow(caller.services, 1, 2500)
        with caller.services.storage.store.reading() as db:
            every = db.exec_driver_sql("select * from events order by seq desc").all()
        for wanted in FILTERS:
            expected = [row for row in every if matches(wanted, row)]
            found = await walk(lambda before, wanted=wanted: browsing.page(caller, wanted, before))
            assert [row.event["seq"] for row in found] == [row.seq for row in expected], wanted
            found = await walk(lambda before, wanted=wanted: sessions.browse(caller, wanted, before))
            assert [row.session.seq for row in found] == [row.seq for row in expected if row.type == "session.start"], (
                wanted
            )

    run(test)
