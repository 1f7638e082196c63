"""The text of a recording."""

import asyncio
from functools import partial

from sqlalchemy import select

from bastion.archive.transcripts import masked_transcript, transcript_name
from bastion.operations.caller import Caller
from bastion.services import Services
from bastion.store.database import Record
from bastion.store.tables import recordings
from recordings.transcript import Transcript

_KEEPER_POLLS = 100


async def transcript(caller: Caller, recording: Record) -> Transcript | None:
    """The keeper's transcript. Without one, a relay reads the cast as plain lines, as emulating would delay typing."""
    local = caller.login is None
    again = select(recordings).filter_by(session=recording.session, step=recording.step)
    for _ in range(0 if local or not recording.terminal else _KEEPER_POLLS):
        if recording.state != "closed":
            break
        await asyncio.sleep(0.1)
        recording = await caller.store.read(lambda db: db.execute(again).one())
    return await caller.in_thread(partial(read_transcript, caller.services, recording, emulate=local))


def read_transcript(services: Services, recording: Record, *, emulate: bool) -> Transcript | None:
    try:
        if recording.state == "transcribed":
            with services.storage.recordings.open(transcript_name(recording.name)) as file:
                return Transcript.from_json(file.read())
        terminal = recording.terminal and emulate
        return masked_transcript(services.storage, recording.name, terminal, services.config.snapshot.redactor)
    except (FileNotFoundError, ValueError):
        return None
