"""Sessions that are open: watching one, and ending it."""

import contextlib
from collections.abc import AsyncGenerator

import orjson
from starlette.responses import Response

from bastion.console.page_request import PageRequest, redirect
from bastion.console.streams import StreamedResponse
from bastion.operations import revoking, sessions, watching
from protocols.contract import Refused
from recordings.live import drawable

_WITHOUT_TERMINAL = (120, 30)


async def listing(request: PageRequest) -> Response:
    return await request.render("live", rows=await sessions.live(request.caller), most=sessions.MOST_LIVE)


async def show(request: PageRequest) -> Response:
    session = await sessions.one_session(request.caller, request.id, everyones=bool(request.caller.roles))
    watched = not session.ended and ("auditor" in request.caller.roles or session.user == request.caller.user)
    player = watched and (session.protocol == "ssh" or bool(await sessions.terminal_size(request.caller, session)))
    return await request.render("watch", player=player, session=session, watched=watched)


async def end(request: PageRequest) -> Response:
    await revoking.kill(request.caller, request.id, request.fields.get("reason", "").strip() or None)
    return redirect("/live", done="ended")


def _data(value: object) -> bytes:
    return b"data: " + orjson.dumps(value) + b"\n\n"


def _done(seconds: float, why: str) -> bytes:
    return _data([seconds, "o", f"\r\n[{why}]\r\n"]) + b"event: done\ndata: done\n\n"


async def stream(request: PageRequest) -> Response:
    """Server-sent events that carry asciicast, as the player reads them."""
    caller, clock = request.caller, request.caller.services.clock
    session = await watching.watchable(caller, request.id)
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

    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamedResponse(request, events(), "text/event-stream", unbuffered, _done(0, "your login has ended"))
