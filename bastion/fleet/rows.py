"""Changes to the table of hosts, each with its event. A row that has ended stays, so that every relay hears of it."""

from dataclasses import asdict

from sqlalchemy import Connection, delete, func, insert, select, update

from bastion.audit.logger import Fields
from bastion.audit.transactions import AuditedTransaction
from bastion.config.fleet import FleetEntry
from bastion.fleet.rules import Registration
from bastion.store.database import Record
from bastion.store.queries import last_seq, next_seq
from bastion.store.tables import hosts
from protocols.contract import Code, Refused

RENEWALS_PER_MINUTE = 60
_MINUTE = 60 * 10**6
_KEPT = 24 * 60 * _MINUTE
_BATCH = 200


def registration(row: Record) -> Registration:
    return Registration(**row.registration)


def since(db: Connection, seq: int) -> list[Record]:
    return list(db.execute(select(hosts).where(hosts.c.seq > seq).order_by(hosts.c.seq)))


def named(db: Connection, name: str, state: str) -> list[Record]:
    return list(db.execute(select(hosts).filter_by(name=name, state=state)))


def facts(row: Record) -> dict[str, object]:
    """What every event about a host says."""
    host = registration(row)
    return {"target": host.name, "fleet": host.entry, "address": str(host.address), "key": row.fingerprint}


def _set(tx: AuditedTransaction, row: Record, **values: object) -> Record:
    one = update(hosts).filter_by(name=row.name, fingerprint=row.fingerprint)
    return tx.db.execute(one.values(seq=next_seq(tx.db, hosts, tx.now), **values).returning(hosts)).one()


def expire(tx: AuditedTransaction, name: str | None = None) -> bool:
    """Expires the host of one name, or a batch of any. Returns whether more may be due."""
    due = select(hosts).filter_by(state="live", **({"name": name} if name else {})).where(hosts.c.expires <= tx.now)
    found = tx.db.execute(due.limit(_BATCH)).all()
    for row in found:
        tx.note("host.expire", facts(_set(tx, row, state="expired")))
    if name is None:
        # The latest row stays, so that no number is given twice.
        old = (hosts.c.expires < tx.now - _KEPT, hosts.c.seq < last_seq(tx.db, hosts))
        tx.db.execute(delete(hosts).filter_by(state="expired").where(*old))
    return len(found) == _BATCH


def removed(name: str) -> Refused:
    return Refused(Code.HOST_REMOVED, f"an administrator removed {name}; it needs `hosts readmit {name}` or a new key")


def enrol(
    tx: AuditedTransaction, host: Registration, fingerprint: str, entry: FleetEntry, signed: int | None
) -> Record:
    """`signed` is the time in the request, if the host's key signed it. A public key alone changes no live host."""
    expire(tx, host.name)
    db = tx.db
    before = db.execute(select(hosts).filter_by(name=host.name, fingerprint=fingerprint)).first()
    if before and before.state == "removed":
        raise removed(host.name)
    live = next(iter(named(db, host.name, "live")), None)
    if live and live.fingerprint != fingerprint:
        raise Refused(Code.HOST_TAKEN, f"another host is called {host.name}, until it expires or is removed")
    if live and signed is None:
        if registration(live) != host:
            raise Refused(Code.HOST_TAKEN, f"{host.name} is enrolled otherwise; to change that, sign with its key")
        return live
    if not live or live.entry != host.entry:
        _check_limits(tx, host.entry, entry)
    values = {"state": "live", "entry": host.entry, "registration": asdict(host)}
    if before:
        return extend(tx, before, entry, signed, enrolled=live.enrolled if live else tx.now, **values)
    times = {"enrolled": tx.now, "renewed": tx.now, "expires": _expiry(tx, entry), "signed": signed or 0}
    new = insert(hosts).values(name=host.name, fingerprint=fingerprint, seq=next_seq(tx.db, hosts, tx.now), renewals=0)
    return db.execute(new.values(**times, **values).returning(hosts)).one()


def _expiry(tx: AuditedTransaction, entry: FleetEntry) -> int:
    return tx.now + int(entry.lifetime * 1e6)


def _check_limits(tx: AuditedTransaction, name: str, entry: FleetEntry) -> None:
    count = select(func.count()).select_from(hosts).filter_by(entry=name)
    live = count.filter_by(state="live").where(hosts.c.expires > tx.now)
    if tx.db.execute(live).scalar_one() >= entry.max_hosts:
        raise Refused(Code.FLEET_FULL, f"fleet.{name} already has its `max_hosts` of {entry.max_hosts}")
    if tx.db.execute(count.where(hosts.c.enrolled > tx.now - _MINUTE)).scalar_one() >= entry.per_minute:
        raise Refused(
            Code.THROTTLED, f"{entry.per_minute} hosts joined fleet.{name} within a minute; try again shortly"
        )


def extend(tx: AuditedTransaction, row: Record, entry: FleetEntry, signed: int | None, /, **values: object) -> Record:
    if signed is not None and signed <= row.signed:
        raise Refused(Code.CLOCK, "this request's `time` is not later than that of the last one; sign a new request")
    renewals = row.renewals + 1 if row.renewed // _MINUTE == tx.now // _MINUTE else 1
    if renewals > RENEWALS_PER_MINUTE:
        raise Refused(Code.THROTTLED, f"{row.name} was renewed {RENEWALS_PER_MINUTE} times this minute")
    times = {"renewed": tx.now, "expires": _expiry(tx, entry), "signed": signed or row.signed}
    return _set(tx, row, renewals=renewals, **times, **values)


def remove(tx: AuditedTransaction, name: str, context: Fields, reason: str | None) -> bool:
    expire(tx, name)
    found = named(tx.db, name, "live")
    for row in found:
        tx.note("host.remove", context, **facts(_set(tx, row, state="removed")), reason=reason)
    return bool(found)


def readmit(tx: AuditedTransaction, name: str, context: Fields) -> bool:
    found = named(tx.db, name, "removed")
    for row in found:
        tx.note("host.readmit", context, **facts(_set(tx, row, state="expired")))
    return bool(found)
