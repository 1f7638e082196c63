"""The log, for auditors."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import func, select

from bastion.archive.storage import Storage
from bastion.audit import dead_nodes, formats, unsealed
from bastion.audit import verify as checking
from bastion.audit.bundler import Bundler, latest
from bastion.audit.checkpoint import Signer
from bastion.audit.log import LogError
from bastion.audit.log_checker import VerificationReport
from bastion.base.clock import stamp
from bastion.operations import paging
from bastion.operations.caller import Caller
from bastion.operations.filters import EventFilter, Selection, check_period, select_events
from bastion.operations.sessions import resolved
from bastion.services.jobs import Evidence, chunked
from bastion.store.database import Store
from bastion.store.queries import ROWS, pages
from bastion.store.tables import events
from protocols.contract import Code, Refused

FORMATS = ("jsonl", "csv", "bundle")
FOLLOW_SECONDS = 0.25


@dataclass(frozen=True)
class Export:
    """What an export of the log is to contain, and in which format."""

    format: str = "jsonl"
    filter: EventFilter = field(default_factory=EventFilter)
    with_answers: bool = False
    # The cursor: the last `seq` that the reader already has.
    after: int = 0
    follow: bool = False

    @property
    def filters(self) -> dict[str, object]:
        """The filters as an event and a bundle record them."""
        return self.filter.facts | ({"after": self.after} if self.after else {})


def _check(asked: Export) -> None:
    check_period(asked.filter.since, asked.filter.until)
    if asked.format not in FORMATS:
        raise Refused(Code.USAGE, f"the format is one of {', '.join(FORMATS)}")
    if asked.follow and (asked.format == "bundle" or asked.filter.until is not None):
        raise Refused(Code.USAGE, "--follow has no end, so it does not go with a bundle or with --until")


async def export(caller: Caller, asked: Export) -> AsyncGenerator[bytes, None]:
    """Every check, and the export's own event, come before the first bytes."""
    caller.require("auditor", "exporting the log")
    _check(asked)
    services = caller.services
    asked = replace(asked, filter=await resolved(caller, asked.filter))
    if asked.after and asked.after > (size := await _size(caller)):
        message = f"the log ends at event {size}, before the cursor: it is another log, or was cut off"
        raise Refused(Code.CURSOR, message)
    facts = {"with_answers": asked.with_answers or None, "follow": asked.follow or None}
    await caller.commit("export", format=asked.format, filters=asked.filters, **facts)
    await caller.seal_log()
    if asked.format == "csv":
        yield formats.CSV_HEADER
    while True:
        last = max(await _size(caller), asked.after)
        if asked.format == "bundle" or last > asked.after:
            async with contextlib.aclosing(caller.stream(_chunks, asked, last, stamp(services.clock.now()))) as chunks:
                async for chunk in chunks:
                    yield chunk
        if not asked.follow:
            return
        asked = replace(asked, after=last)
        await asyncio.sleep(FOLLOW_SECONDS)
        caller.require("auditor", "following the log")


async def _size(caller: Caller) -> int:
    return await caller.scalar(select(func.max(events.c.seq))) or 0


def lines(storage: Storage, asked: Export, last: int, now: str) -> Iterator[bytes]:
    """Iterating blocks. A bundle ends at the latest checkpoint, and the others at event `last`."""
    with storage.store.reading() as db:
        selection = select_events(db, asked.filter)
    if asked.format == "bundle":
        bundler = Bundler(storage.store, storage.log, Signer(storage.authorities.log_key), storage.recordings)
        yield from bundler.lines(selection.condition & (events.c.seq > asked.after), asked.filters, now)
        return
    write = formats.csv_rows if asked.format == "csv" else formats.jsonl
    for rows in _selected(storage.store, selection, asked.after, last):
        yield from write(rows, storage.recordings if asked.with_answers else None)


def _selected(store: Store, selection: Selection, after: int, last: int) -> Iterator[list[Any]]:
    query = select(events.c.seq, events.c.time, events.c.body).where(selection.condition)
    if selection.whole:
        yield from pages(store, query, after, last)
        return
    while True:
        nearest = paging.walk(selection, (after + 1, last), ROWS, forwards=True)
        with store.reading() as db:
            end = db.scalar(select(func.max(nearest.subquery().c.seq)))
        if end is None:
            return
        yield from pages(store, query.where(events.c.seq.in_(nearest)), after, end)
        after = end


def _chunks(evidence: Evidence, asked: Export, last: int, now: str) -> Iterator[bytes]:
    try:
        yield from chunked(lines(evidence.storage, asked, last, now))
    except LogError as error:
        raise Refused(Code.TAMPERED, str(error)) from None
    except (TypeError, ValueError):
        raise Refused(Code.TAMPERED, "an event cannot be read; run `audit verify`") from None


def _verified(evidence: Evidence, is_sealed: bool) -> VerificationReport:
    storage = evidence.storage
    report = checking.verify(storage.store, storage.log, storage.recordings)
    dead_nodes.report_lost(storage.store, report)
    if not is_sealed and (waiting := unsealed.describe(storage.store)):
        report.notes.append(waiting)
    return report


async def verify(caller: Caller) -> VerificationReport:
    caller.require("auditor", "verifying the log")
    is_sealed = await caller.seal_log()
    report = await caller.read(_verified, is_sealed)
    problems = [*report.problems, *report.unaccounted]
    facts = {"result": "failed" if problems else "ok", "size": report.events, "problems": problems[:5]}
    # The event is only noted, because a journal that cannot be written must not keep the answer from the auditor.
    caller.services.audit.note("verify", caller.context, **facts)
    await caller.seal_log()
    return report


async def checkpoint(caller: Caller) -> str:
    caller.require("auditor", "reading the log's checkpoint")
    await caller.seal_log()
    storage = caller.services.storage
    try:
        head = await caller.in_thread(lambda: latest(storage.store, storage.log))
        return Signer(storage.authorities.log_key).sign(head)
    except LogError as error:
        raise Refused(Code.TAMPERED, str(error)) from None


def key(caller: Caller) -> str:
    caller.require("auditor", "reading the log's key")
    return str(caller.services.storage.log.verifier)
