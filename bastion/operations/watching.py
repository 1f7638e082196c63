"""Following a session as it happens. It reads the recordings, so it shows what they hold: the masked output."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row, select

from bastion.operations.caller import Caller
from bastion.operations.sessions import one_session
from bastion.store.tables import recordings, sessions
from protocols.contract import Code, Refused
from recordings.live import LiveReader, TerminalSize

LOOK_SECONDS = 0.15
BUCKET_LOOK_SECONDS = 0.4


async def watchable(caller: Caller, name: str) -> Row[Any]:
    """An administrator can list everyone's sessions, so they are told which role they lack."""
    session = await one_session(caller, name, everyones=bool(caller.roles))
    _require_role(caller, session)
    if caller.roles and "auditor" not in caller.roles:
        # Another account may have the same name.
        await one_session(caller, session.id, everyones=False)
    return session


def _require_role(caller: Caller, session: Row[Any]) -> None:
    if session.user != caller.user:
        caller.require("auditor", "watching someone else's session")


async def follow(caller: Caller, name: str) -> AsyncGenerator[list[str | TerminalSize]]:
    """Text that is safe for a terminal, with CRLF, until the session ends. A terminal's text comes after its size."""
    services, folder = caller.services, caller.services.storage.recordings
    session = await watchable(caller, name)
    if session.ended:
        raise Refused(Code.NOT_FOUND, f"session {session.id} has ended; `replay {session.id}` plays it")
    of = {"session": session.id, "user": session.user}
    await services.audit.commit("watch", caller.context, target=session.target, of=of)

    def look(db: Connection) -> tuple[list[Row[Any]], bool]:
        ended = db.scalar(select(sessions.c.ended).filter_by(id=session.id))
        return list(db.execute(select(recordings).filter_by(session=session.id).order_by(recordings.c.step))), bool(
            ended
        )

    rows, ended = await services.storage.store.read(look)
    done = {row.step for row in rows if row.state != "open"}
    followers: dict[int, LiveReader] = {}
    try:
        while True:
            if reason := caller.login and services.logins.lapsed(caller.login):
                raise Refused(Code.EXPIRED, reason)
            _require_role(caller, session)
            for row in (row for row in rows if row.step not in done):
                with contextlib.suppress(FileNotFoundError):
                    if row.step not in followers:
                        followers[row.step] = LiveReader(await caller.slowly(partial(folder.open, row.name)), row.name)
                    elif row.state != "open":
                        await caller.slowly(partial(folder.wait_for_upload, row.name))
                    if pieces := await caller.slowly(followers[row.step].read):
                        yield pieces
                if row.state != "open" and row.step in followers:
                    done.add(row.step)
                    followers.pop(row.step).close()
            if ended:
                return
            here = all(folder.is_own(row.name) for row in rows if row.step not in done)
            await asyncio.sleep(LOOK_SECONDS if here else BUCKET_LOOK_SECONDS)
            rows, ended = await services.storage.store.read(look)
    except ValueError as error:
        raise Refused(Code.DAMAGED, f"the recording cannot be followed: {error}") from None
    finally:
        for follower in followers.values():
            follower.close()
