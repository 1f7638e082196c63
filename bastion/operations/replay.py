"""Opening a session's recordings."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from bastion.operations.caller import Caller
from bastion.operations.sessions import one_session
from bastion.operations.steps import SessionStep, steps_of, transcript
from bastion.services import Services
from bastion.store.database import Record
from protocols.contract import Code, Refused
from recordings import cast, statement_log
from recordings.frames import Damaged
from recordings.sanitise import printable


async def open_for_replay(caller: Caller, name: str, form: str) -> list[SessionStep]:
    """`name` is a session's id or the start of one, and may go on with `.STEP`. The replay is logged first."""
    parts = re.fullmatch(r"(.*?)(?:\.([0-9]{1,9}))?", name, re.DOTALL)
    assert parts
    session = await one_session(caller, parts[1], everyones="auditor" in caller.roles)
    steps = await caller.store.read(lambda db: steps_of(db, session.id))
    opening = steps[:1]
    steps = [step for step in steps if parts[2] is None or step.began["step"] == int(parts[2])]
    if parts[2] and not steps:
        raise Refused(Code.UNKNOWN_SESSION, f"session {session.id} has no step {parts[2]}")
    await log_replay(caller, session, int(parts[2]) if parts[2] else None, form)

    # A statement's answer is in the recording of its session's first step.
    is_shared = bool(parts[2] and not steps[0].recording and opening[0].recording and not opening[0].has_cast)

    def check() -> None:
        for step in opening if is_shared else steps:
            if step.recording and step.ended:
                check_intact(caller.services, step.recording.name, step.ended.get("recording_sha256"))

    await caller.in_thread(check)
    return [replace(steps[0], recording=opening[0].recording)] if is_shared else steps


async def log_replay(caller: Caller, session: Record, step: int | None, form: str) -> None:
    of = {"session": session.id, "user": session.user, **({} if step is None else {"step": step})}
    await caller.commit("replay", target=session.target, of=of, format=form)


def check_intact(services: Services, name: str, logged: str | None) -> None:
    """Blocks. A recording that is still being written has no hash yet."""
    with contextlib.suppress(Damaged, FileNotFoundError):
        if not logged or services.storage.recordings.digest(name).sha256 == logged:
            return
    raise Refused(Code.TAMPERED, f"the recording {name} is missing or was changed; run `audit verify`")


def playable(services: Services, steps: list[SessionStep]) -> tuple[cast.CastHeader, Iterator[cast.CastEvent]] | None:
    """Blocks. The steps' recordings, one after another."""
    folder = services.storage.recordings
    names = [step.recording.name for step in casts(steps) if step.recording and folder.exists(step.recording.name)]
    try:
        return cast.join([partial(folder.open, name) for name in names]) if names else None
    except cast.EmptyCast:
        return None


def casts(steps: Iterable[SessionStep]) -> list[SessionStep]:
    """The steps that have a cast. In a session of statements, those are the commands that it ran."""
    return [step for step in steps if step.has_cast]


def statements(services: Services, steps: list[SessionStep]) -> Iterator[str] | None:
    """Iterating blocks. The lines of a session of statements, which its first step records whole."""
    name, folder = steps[0].recording.name if steps and steps[0].recording else "", services.storage.recordings
    endings = {step.number: step.lines for step in steps if step.outcome not in ("open", "closed")}

    def lines() -> Iterator[str]:
        # A session that has only just begun on another node has nothing in the bucket yet.
        with contextlib.suppress(FileNotFoundError), folder.open(name) as file:
            yield from statement_log.render(file, endings, None if "recording" in steps[0].began else steps[0].number)

    readable = name.endswith(statement_log.SUFFIX) and (folder.is_local(name) or not folder.is_own(name))
    return lines() if readable else None


async def as_text(caller: Caller, step: SessionStep) -> list[str]:
    """A step's action, its transcript, and how it ended."""
    began, ended = step.began, step.ended or {}
    lines = [f"--- {began['session']}.{step.number} {began['time'][:19]}Z {printable(began.get('text', ''))}"]
    if step.recording:
        found = await transcript(caller, step.recording)
        lines += found.text.splitlines() if found else ["[there is no transcript]"]
        if found and found.commands and ("terminal" in began or "script" in ended):
            lines += ["--- the script:" if "script" in ended else "--- commands, read off the screen (best effort):"]
            lines += [f"{command.time:8.1f}s  {printable(command.text)}" for command in found.commands]
    facts = [f"{key} {ended[key]}" for key in ("status", "signal", "size", "sha256") if key in ended]
    for how, counts in (("masked", step.masked), ("revealed", step.revealed)):
        facts += [f"{how} {','.join(f'{kind}={count}' for kind, count in counts.items())}"] if counts else []
    facts += [f"filtered by {','.join(step.filtered)}"] if step.filtered else []
    outcome = "still open" if step.outcome == "open" else step.outcome
    notes = [", ".join((outcome, *facts)), step.error, step.reason, *map(str, step.verdicts)]
    return lines + [f"--- {printable(note)}" for note in notes if note]
