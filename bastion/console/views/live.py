"""Sessions that are open: watching one, and ending it."""

import contextlib
from collections.abc import AsyncGenerator

import orjson
from starlette.responses import Response

from bastion.console.page_request import PageRequest, go
from bastion.console.streams import StreamedResponse
from bastion.operations import revoking, sessions, watching
from protocols.contract import Refused
from recordings.live import drawable

_WITHOUT_TERMINAL = (120, 30)


async def listing(visit: PageRequest) -> Response:
    return await visit.page("live", rows=await sessions.live(visit.caller), most=sessions.MOST_LIVE)


async def show(visit: PageRequest) -> Response:
    session = await sessions.one_session(visit.caller, visit.id, everyones=bool(visit.caller.roles))
    watched = not session.ended and ("auditor" in visit.caller.roles or session.user == visit.caller.user)
    player = watched and (session.protocol == "ssh" or bool(await sessions.terminal_size(visit.caller, session)))
    return await visit.page("watch", player=player, session=session, watched=watched)


async def end(visit: PageRequest) -> Response:
    await revoking.kill(visit.caller, visit.id, visit.fields.get("reason", "").strip() or None)
    return go("/live", done="ended")


def _data(value: object) -> bytes:
    return b"data: " + orjson.dumps(value) + b"\n\n"


def _done(seconds: float, why: str) -> bytes:
    return _data([seconds, "o", f"\r\n[{why}]\r\n"]) + b"event: done\ndata: done\n\n"


async def stream(visit: PageRequest) -> Response:
    """Server-sent events that hold asciicast, as the player reads them."""
    caller, clock = visit.caller, visit.caller.services.clock
    session = await watching.watchable(caller, visit.id)
    first = drawable(*await sessions.terminal_size(caller, session) or _WITHOUT_TERMINAL)

    async def events() -> AsyncGenerator[bytes]:
        start, why, size = clock.monotonic(), "the session has ended", first
        yield _data({"cols": size.columns, "rows": size.lines, "time": 0})
        try:
            async with contextlib.aclosing(watching.follow(caller, session.id)) as output:
                async for pieces in output:
                    for piece in pieces:
                        if isinstance(piece, str):
                            yield _data([clock.monotonic() - start, "o", piece])
                        elif piece != size:
                            size = piece
                            # In a stream the player takes a size as an object, and not as a cast writes it.
                            yield _data([clock.monotonic() - start, "r", {"cols": size.columns, "rows": size.lines}])
        except Refused as refusal:
            why = str(refusal)
        yield _done(clock.monotonic() - start, why)

    # A proxy must not hold it back.
    return StreamedResponse(
        visit, events(), "text/event-stream", {"X-Accel-Buffering": "no"}, _done(0, "your login has ended")
    )
