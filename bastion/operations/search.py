"""Finds a text in what was done in a session."""

from sqlalchemy import Connection

from bastion.core import Core
from bastion.operations.steps import steps_of
from bastion.operations.transcripts import read_transcript
from recordings.storage import Late


def mentions(core: Core, db: Connection, session: str, search: str) -> bool:
    words = search.casefold()
    for step in steps_of(db, session):
        if words in step.began.get("text", "").casefold():
            return True
        try:
            text = read_transcript(core, step.recording, emulate=False) if step.recording else None
        except Late:
            # Like the events in its node's journal, it is found once it has arrived.
            continue
        if text and any(words in part.casefold() for part in (text.text, *(line.text for line in text.commands))):
            return True
    return False
