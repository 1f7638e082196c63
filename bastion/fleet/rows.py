"""Changes to the table of hosts, each with its event. A row that has ended stays, so that every relay hears of it."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select, update

from bastion.audit.logger import Fields
from bastion.audit.transactions import AuditedTransaction
from bastion.config.fleet import FleetEntry
from bastion.fleet.rules import Registration
from bastion.store.tables import hosts
from protocols.contract import Code, Refused

RENEWALS_PER_MINUTE = 60
_MINUTE = 60 * 10**6
_KEPT = 24 * 60 * _MINUTE
_AT_ONCE = 200


def registration(row: Row[Any]) -> Registration:
    return Registration(**row.registration)


def since(db: Connection, seq: int) -> list[Row[Any]]:
    return list(db.execute(select(hosts).where(hosts.c.seq > seq).order_by(hosts.c.seq)))


def named(db: Connection, name: str, state: str) -> list[Row[Any]]:
    return list(db.execute(select(hosts).filter_by(name=name, state=state)))


def facts(row: Row[Any]) -> dict[str, object]:
    """What every event about a host says."""
    host = registration(row)
    return {"target": host.name, "fleet": host.entry, "address": str(host.address), "key": row.fingerprint}


def _latest(db: Connection) -> int:
    return db.scalar(select(func.max(hosts.c.seq))) or 0


def _next(change: AuditedTransaction) -> int:
    # After a database has gone back in time, relays have already passed the numbers that it would give again.
    return max(_latest(change.db) + 1, change.now)


def _set(change: AuditedTransaction, row: Row[Any], **values: object) -> Row[Any]:
    one = update(hosts).filter_by(name=row.name, fingerprint=row.fingerprint)
    return change.db.execute(one.values(seq=_next(change), **values).returning(hosts)).one()


def expire(change: AuditedTransaction, name: str | None = None) -> bool:
    """Of one name, or of a batch of any. Returns whether more may be due."""
    due = select(hosts).filter_by(state="live", **({"name": name} if name else {})).where(hosts.c.expires <= change.now)
    found = change.db.execute(due.limit(_AT_ONCE)).all()
    for row in found:
        change.note("host.expire", facts(_set(change, row, state="expired")))
    if name is None:
        # The latest row stays, so that no number is given twice.
        old = (hosts.c.expires < change.now - _KEPT, hosts.c.seq < _latest(change.db))
        change.db.execute(delete(hosts).filter_by(state="expired").where(*old))
    return len(found) == _AT_ONCE


def removed(name: str) -> Refused:
    return Refused(Code.HOST_REMOVED, f"an administrator removed {name}; it needs `hosts readmit {name}` or a new key")


def enrol(
    change: AuditedTransaction, host: Registration, fingerprint: str, entry: FleetEntry, signed: int | None
) -> Row[Any]:
    """`signed` is the time in the request, if the host's key signed it. A public key alone changes no live host."""
    expire(change, host.name)
    db = change.db
    before = db.execute(select(hosts).filter_by(name=host.name, fingerprint=fingerprint)).first()
    if before and before.state == "removed":
        raise removed(host.name)
    holder = next(iter(named(db, host.name, "live")), None)
    if holder and holder.fingerprint != fingerprint:
        raise Refused(Code.HOST_TAKEN, f"another host is called {host.name}, until it expires or is removed")
    if holder and signed is None:
        if registration(holder) != host:
            raise Refused(Code.HOST_TAKEN, f"{host.name} is enrolled otherwise; to change that, sign with its key")
        return holder
    if not holder or holder.entry != host.entry:
        _check_room(change, host.entry, entry)
    values = {"state": "live", "entry": host.entry, "registration": asdict(host)}
    if before:
        return extend(change, before, entry, signed, enrolled=holder.enrolled if holder else change.now, **values)
    times = {"enrolled": change.now, "renewed": change.now, "expires": _expiry(change, entry), "signed": signed or 0}
    new = insert(hosts).values(name=host.name, fingerprint=fingerprint, seq=_next(change), renewals=0)
    return db.execute(new.values(**times, **values).returning(hosts)).one()


def _expiry(change: AuditedTransaction, entry: FleetEntry) -> int:
    return change.now + int(entry.lifetime * 1e6)


def _check_room(change: AuditedTransaction, name: str, entry: FleetEntry) -> None:
    count = select(func.count()).select_from(hosts).filter_by(entry=name)
    live = count.filter_by(state="live").where(hosts.c.expires > change.now)
    if change.db.execute(live).scalar_one() >= entry.max_hosts:
        raise Refused(Code.FLEET_FULL, f"fleet.{name} already has its `max_hosts` of {entry.max_hosts}")
    if change.db.execute(count.where(hosts.c.enrolled > change.now - _MINUTE)).scalar_one() >= entry.per_minute:
        raise Refused(
            Code.THROTTLED, f"{entry.per_minute} hosts joined fleet.{name} within a minute; try again shortly"
        )


def extend(
    change: AuditedTransaction, row: Row[Any], terms: FleetEntry, signed: int | None, /, **values: object
) -> Row[Any]:
    if signed is not None and signed <= row.signed:
        raise Refused(Code.CLOCK, "this request's `time` is not later than that of the last one; sign a new request")
    renewals = row.renewals + 1 if row.renewed // _MINUTE == change.now // _MINUTE else 1
    if renewals > RENEWALS_PER_MINUTE:
        raise Refused(Code.THROTTLED, f"{row.name} was renewed {RENEWALS_PER_MINUTE} times this minute")
    times = {"renewed": change.now, "expires": _expiry(change, terms), "signed": signed or row.signed}
    return _set(change, row, renewals=renewals, **times, **values)


def remove(change: AuditedTransaction, name: str, context: Fields, reason: str | None) -> bool:
    expire(change, name)
    found = named(change.db, name, "live")
    for row in found:
        change.note("host.remove", context, **facts(_set(change, row, state="removed")), reason=reason)
    return bool(found)


def readmit(change: AuditedTransaction, name: str, context: Fields) -> bool:
    found = named(change.db, name, "removed")
    for row in found:
        change.note("host.readmit", context, **facts(_set(change, row, state="expired")))
    return bool(found)
