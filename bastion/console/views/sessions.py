"""Finding sessions, and one session's timeline and recordings."""

import re
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from starlette.responses import Response

from bastion.console.page_request import PageRequest, redirect
from bastion.console.streams import download, in_batches
from bastion.operations import replay, sessions, timeline
from bastion.operations.paging import Page
from bastion.operations.steps import transcript
from protocols.contract import Code, Refused
from recordings import cast

# A browser keeps the whole of what it plays in memory.
LARGEST_PLAYED = 32 << 20
LONGEST_TRANSCRIPT = 200_000
MOST_COMMANDS = 1000
_FILTERS = ("user", "target", "since", "until")


async def listing(request: PageRequest, text: str | None = None) -> Response:
    try:
        wanted = replace(request.event_filter(), search=text)
        page = await sessions.browse(request.caller, wanted, request.number("before"))
    except Refused as refusal:
        request, page = request.refused(refusal), Page([], None)
    return await request.render("sessions", page=page, search=text, kept=request.kept(*_FILTERS))


async def search(request: PageRequest) -> Response:
    """What is searched for may be personal, so it stays out of the address."""
    if text := request.text("search"):
        return await listing(request, text)
    return redirect("/sessions", **request.kept(*_FILTERS, "before"))


async def show(request: PageRequest) -> Response:
    caller, number = request.caller, request.number("step")
    page = await timeline.open_page(caller, request.id, request.number("after") or 0, number)
    recorded = replay.casts(page.steps)
    chosen = min(recorded, key=lambda step: (step.began["step"] != number, "terminal" not in step.began), default=None)
    text, playable = None, False
    if chosen and chosen.recording:
        ended = chosen.ended or {}
        name, logged = chosen.recording.name, ended.get("recording_sha256")
        await caller.in_thread(partial(replay.check_intact, caller.services, name, logged))
        text = await transcript(caller, chosen.recording)
        playable = ended.get("recording_size", 0) <= LARGEST_PLAYED
    at = re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", request.text("at") or "")
    more = {"longest": LONGEST_TRANSCRIPT, "most": MOST_COMMANDS, "at": at and at[0], "after": page.start}
    return await request.render("session", player=playable, timeline=page, chosen=chosen, transcript=text, **more)


async def as_cast(request: PageRequest) -> Response:
    steps = await replay.open_for_replay(request.caller, request.id, "cast")
    try:
        recording = await request.caller.in_thread(partial(replay.playable, request.caller.services, steps))
    except ValueError as error:
        raise Refused(Code.DAMAGED, f"the recording cannot be played: {error}") from None
    if recording is None:
        raise Refused(Code.NO_RECORDING, "this session has no shell or command to play")
    lines = in_batches(request, cast.dump(*recording))
    return await download(request, lines, f"{request.id.lower()}.cast", "application/x-asciicast")


async def as_text(request: PageRequest) -> Response:
    steps = await replay.open_for_replay(request.caller, request.id, "text")
    lines = replay.statements(request.caller.services, steps)

    async def chunks() -> AsyncIterator[bytes]:
        if lines is not None:
            async for batch in in_batches(request, (f"{line}\n".encode() for line in lines)):
                yield batch
        for step in steps if lines is None else replay.casts(steps):
            yield "\n".join([*await replay.as_text(request.caller, step), ""]).encode(errors="replace")

    return await download(request, chunks(), f"{request.id.lower()}.txt", "text/plain")
