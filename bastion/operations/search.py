"""Finds a text in what was done in a session, and says where each line that has it is."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

from bastion.base.clock import microseconds
from bastion.operations.steps import SessionSteps, read_transcript
from bastion.services.jobs import Evidence
from bastion.store.database import Record
from recordings import cast, statement_log
from recordings.sanitise import Sanitiser
from recordings.storage import NotYetUploaded
from recordings.transcript import Transcript

MOST_MATCHES = 100
LONGEST_LINE = 300
# When a recording's lines are read for their times, so many are kept, and so much of each.
_MOST_TIMED = 10 * MOST_MATCHES
_LONGEST_TIMED = 4096


@dataclass(frozen=True)
class SearchMatch:
    """A line that a search found. `at` is in seconds into its step's recording, `time` in microseconds since 1970."""

    step: int
    # action, command or output
    source: str
    line: str
    time: int
    at: float = 0.0


class Phrase:
    """A text to find within a line, in any letter case and with any white space between its words."""

    def __init__(self, text: str) -> None:
        self.words = text.casefold().split()
        self._pattern = re.compile(r"[^\S\n]+".join(map(re.escape, self.words)))

    def is_in(self, text: str) -> bool:
        return self._pattern.search(text.casefold()) is not None

    def lines_of(self, text: str) -> Iterator[str]:
        return (line.strip() for line in text.split("\n") if self.is_in(line)) if self.is_in(text) else iter(())

    def excerpt(self, line: str) -> str:
        if len(line) <= LONGEST_LINE or not (found := self._pattern.search(line.casefold())):
            return line
        # Folding can lengthen a text, so the match's place is counted back in the line as it is.
        ends = itertools.accumulate(len(character.casefold()) for character in line)
        start = max(next(index for index, end in enumerate(ends) if end > found.start()) - LONGEST_LINE // 4, 0)
        return "…" * (start > 0) + line[start : start + LONGEST_LINE] + "…" * (start + LONGEST_LINE < len(line))


def matches(evidence: Evidence, session: Record, search: str) -> list[SearchMatch]:
    """In the order of time. It stops at one more than `MOST_MATCHES`."""
    phrase, steps = Phrase(search), SessionSteps(evidence.storage.store, session.id)
    asked: set[tuple[int, str]] = set()

    def found() -> Iterator[SearchMatch]:
        for each in steps:
            for line in phrase.lines_of(each.began.get("text", "")):
                asked.add((each.number, line))
                yield SearchMatch(each.number, "action", line, microseconds(each.began["time"]))
        for began, recording in ((each.began, each.recording) for each in steps.recorded() if each.recording):
            # A recording of statements counts its seconds from the start of the session.
            start = session.started if recording.name.endswith(statement_log.SUFFIX) else microseconds(began["time"])
            # Like the events in its node's journal, a recording not yet uploaded is found once it has arrived.
            with contextlib.suppress(NotYetUploaded):
                for step, source, line, seconds in _in_recording(evidence, recording, phrase):
                    # A recording repeats the text of its statements, and of the command that it began with.
                    repeats = source == "action" or (source == "command" and not seconds)
                    if not (repeats and (step, line) in asked):
                        at = seconds if step == recording.step else 0.0
                        yield SearchMatch(step, source, line, start + round(seconds * 1e6), at)

    kept = sorted(itertools.islice(found(), MOST_MATCHES + 1), key=lambda match: match.time)
    return [replace(match, line=phrase.excerpt(match.line)) for match in kept]


# A step, a source, a line, and the seconds from the start of the recording.
_Line = tuple[int, str, str, float]


def _in_recording(evidence: Evidence, recording: Record, phrase: Phrase) -> Iterator[_Line]:
    """The transcript decides what is found. The recording is read only to say where and when."""
    if (transcript := read_transcript(evidence, recording, emulate=False)) is None:
        return
    if recording.name.endswith(statement_log.SUFFIX):
        yield from _in_statements(evidence, recording, transcript, phrase)
        return
    entered = [(command.time, line) for command in transcript.commands for line in phrase.lines_of(command.text)]
    yield from ((recording.step, "command", line, seconds) for seconds, line in entered)
    if not phrase.is_in(transcript.text):
        return
    shown: list[tuple[float, str]] = []
    with contextlib.suppress(FileNotFoundError, ValueError), evidence.storage.recordings.open(recording.name) as file:
        shown.extend(itertools.islice(_shown(cast.read(file)[1], "".join(phrase.words)), _MOST_TIMED))
    # A terminal also shows each command after its prompt, and a transcript each line of a script.
    echoes = [line for seconds, line in entered if seconds]
    seconds = 0.0
    for line in phrase.lines_of(transcript.text):
        squashed = _squashed(line)[-_LONGEST_TIMED:]
        # A line that was edited or redrawn was never in the output as a whole, and takes the next time that there is.
        index = next((index for index, (_, text) in enumerate(shown) if squashed in text), 0)
        seconds, shown = shown[index][0] if shown else seconds, shown[index + 1 :]
        if echo := next((command for command in echoes if line.endswith(command)), None):
            echoes.remove(echo)
        else:
            yield recording.step, "output", line, seconds


def _squashed(text: str) -> str:
    return "".join(text.casefold().split())


def _shown(events: Iterable[cast.CastEvent], squashed: str) -> Iterator[tuple[float, str]]:
    """The lines of output that have this text, without their white space, and when it appeared in each."""
    sanitiser, line, seconds = Sanitiser(), "", None
    for event in events:
        if event.code == "o":
            text = "".join(piece for piece in sanitiser.pieces(event.data) if piece[0] != "\x1b")
            for number, part in enumerate(text.split("\n")):
                if number:
                    yield from () if seconds is None else [(seconds, line)]
                    line, seconds = "", None
                line += _squashed(part)
                seconds = event.time if seconds is None and squashed in line else seconds
                line = line[-_LONGEST_TIMED:]
    yield from () if seconds is None else [(seconds, line)]


def _in_statements(evidence: Evidence, recording: Record, transcript: Transcript, phrase: Phrase) -> Iterator[_Line]:
    # The transcript of a very long session stops short of its end.
    if not (transcript.gaps or phrase.is_in(transcript.text)):
        return
    located = False
    with contextlib.suppress(FileNotFoundError, ValueError), evidence.storage.recordings.open(recording.name) as file:
        for step, source, text, seconds in _statements(file):
            for line in phrase.lines_of(text):
                located = True
                yield step, source, line, seconds
    if not located:
        yield from ((recording.step, "output", line, 0.0) for line in phrase.lines_of(transcript.text))


def _statements(file: BinaryIO) -> Iterator[_Line]:
    """The texts in a recording of statements. A body comes in pieces, which are joined into whole lines."""
    rests: dict[int, tuple[str, float]] = {}
    for line in statement_log.read(file):
        step, seconds = line["step"], line["time"]
        if "statement" in line:
            yield step, "action", line["statement"], seconds
            arguments = enumerate(line.get("arguments", ()), 1)
            yield step, "action", ", ".join(f"${number} = {value}" for number, value in arguments), seconds
        for row in (line.get("columns", ()), *line.get("rows", ())):
            yield step, "output", " | ".join("NULL" if cell is None else cell for cell in row), seconds
        text = rests.pop(step, ("", 0))[0] + line.get("body", "")
        if "body" in line:
            text, _, rest = text.rpartition("\n")
            rests[step] = rest, seconds
        yield step, "output", "\n".join((text, line.get("refused", ""), line.get("end", ""))), seconds
    yield from ((step, "output", rest, seconds) for step, (rest, seconds) in rests.items())
