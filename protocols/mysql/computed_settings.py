"""Asking the server what a computed sql_mode or character set became, and undoing one that cannot be followed."""

from protocols.contract import Code, Refused, Session
from protocols.mysql import wire
from protocols.mysql.analysis import settings
from protocols.mysql.analysis.settings import CLIENT, MODE, RESULTS, SetTranslator
from protocols.mysql.upstream import TargetConnection


async def resolve(statement: SetTranslator, server: TargetConnection, session: Session) -> Refused | None:
    """Fills in the values of a SET that has just run. Returns a refusal if one had to be put back."""
    changes, before = statement.changes, statement.known
    names = [name for name in (MODE, CLIENT, RESULTS) if changes.get(name, "") is None]
    if not names:
        return None
    # The cast keeps the answer in ASCII, and the limit overrides sql_select_limit.
    [row] = await server.query(f"SELECT {', '.join(f'CAST({name} AS BINARY)' for name in names)} LIMIT 1")
    changes.update((name, "NULL" if text is None else text) for name, text in zip(names, row, strict=True))
    reasons = {name: why for name in names if (why := settings.unreadable(name, changes[name]))}
    if not reasons:
        return None
    why = next(iter(reasons.values()))
    if not session.view.inspected:
        statement.unreadable = why
        return None
    # SET NAMES changes the results' character set too.
    undone = {name: before[name] for name in (MODE, CLIENT, RESULTS) if name in reasons}
    if CLIENT in undone:
        undone[RESULTS] = before[RESULTS] if RESULTS in reasons else changes.get(RESULTS, before[RESULTS])
    if any(settings.unreadable(name, text) for name, text in undone.items()):
        raise session.refuse(Code.SETTING, why)
    answer = await server.run(f"SET {', '.join(_assignment(*each) for each in undone.items())}")
    if not isinstance(answer, wire.OkPacket):
        raise session.refuse(Code.SETTING, why)
    server.status = answer.status
    changes.update(undone)
    return session.refuse(Code.DENIED, f"{why}, so {' and '.join(name[2:] for name in reasons)} stayed as before")


def _assignment(name: str, text: str | None) -> str:
    if name == CLIENT:
        return f"NAMES {text}"
    # Under EMPTY_STRING_IS_NULL, an empty mode can be given only as a number.
    return f"{name} = '{text}'" if name == MODE and text else f"{name} = {text or 0}"
