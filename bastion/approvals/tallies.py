"""How many rows each user has been given under a rule that counts them `within` a time."""

from sqlalchemy import Connection, delete, func, insert, select

from bastion.store.tables import tallies

_DAY = 86400


def add(db: Connection, user: str, rule: str, rows: int, now: float, within: float, most: int | None) -> int:
    """Returns the total with these rows. They are not stored if it is over `most`, since they are then withheld."""
    db.execute(delete(tallies).filter_by(rule=rule).where(tallies.c.time <= (now - within) * 1e6))
    total = rows + int(db.scalar(select(func.sum(tallies.c.rows)).filter_by(rule=rule, user=user)) or 0)
    if most is None or total <= most:
        db.execute(insert(tallies).values(rule=rule, user=user, time=int(now * 1e6), rows=rows))
    return total


def add_named(db: Connection, user: str, rule: str, name: str, rows: int, now: float, most: int) -> int:
    """As `add`, for one result that is fetched over many sessions. No rule's id has a space, so names cannot clash."""
    db.execute(
        delete(tallies).where(tallies.c.rule.between(f"{rule} ", f"{rule}!"), tallies.c.time <= (now - _DAY) * 1e6)
    )
    return add(db, user, f"{rule} {name}", rows, now, _DAY, most)
