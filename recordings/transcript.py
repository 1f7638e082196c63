"""A recording as text to read and search, with a best-effort list of its commands.

This is slow work, for a process other than the relay. The cast remains the evidence: text that was
overwritten in place, and what an editor or a pager showed, are in the replay only.
"""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import orjson

from recordings.cast import SCRIPT_PROMPT, BadCast, CastEvent, CastHeader, script_lines
from recordings.commands import MAX_COMMAND, PROMPT_END, EnteredCommand
from recordings.emulator import GAP, Emulator
from recordings.sanitise import Sanitiser, printable

VERSION = 1
CUT = "[the transcript ends here, at its limit; the replay has the rest]"

_SIZE = re.compile("([0-9]{1,10})x([0-9]{1,10})")
_BULK = 512
_MAX_MERGED = 256 * 1024
_MERGED_SECONDS = 0.5


@dataclass(frozen=True)
class TranscriptLimits:
    """The limits on one transcript. Past any of them it ends with `CUT`, which counts as a gap."""

    characters: int = 16_000_000
    cpu_seconds: float = 60.0
    commands: int = 20_000


@dataclass(frozen=True)
class Transcript:
    """A recording's text, the commands in it, and the number of places where text is missing."""

    text: str
    commands: tuple[EnteredCommand, ...]
    gaps: int

    def to_json(self) -> bytes:
        commands = [{"time": command.time, "text": command.text} for command in self.commands]
        return orjson.dumps({"version": VERSION, "text": self.text, "commands": commands, "gaps": self.gaps})

    @classmethod
    def from_json(cls, data: bytes) -> "Transcript":
        """Raises ValueError for anything but a transcript of a known version."""
        match orjson.loads(data):
            case {"version": 1, "text": str(text), "commands": list(commands), "gaps": int(gaps)}:
                return cls(text, tuple(map(_stored_command, commands)), gaps)
        raise ValueError(f"not a transcript of version {VERSION}")


_LIMITS = TranscriptLimits()


def transcribe(
    header: CastHeader, events: Iterable[CastEvent], *, terminal: bool, limits: TranscriptLimits = _LIMITS
) -> Transcript:
    """A damaged cast gives the text up to the damage, and a gap."""
    transcriber = Transcriber(header, terminal=terminal, limits=limits)
    try:
        transcriber.feed(events)
    except BadCast:
        return transcriber.finish(GAP)
    return transcriber.finish()


class Transcriber:
    """A builder of one transcript. It takes events in batches, whose sizes do not affect the commands found."""

    def __init__(self, header: CastHeader, *, terminal: bool, limits: TranscriptLimits = _LIMITS) -> None:
        # The commands that were entered or read from a script. The header's own command is not among them.
        self.commands: list[EnteredCommand] = []
        self.cut = False
        self._first = (
            [EnteredCommand(0.0, "\n".join(map(printable, header.command.split("\n"))))] if header.command else []
        )
        self._reader = Emulator(header.width, header.height, self._entered) if terminal else _PlainOutput()
        self._limits = limits
        self._now = self._spent = 0.0
        self._command_size = 0
        # Bulk output, which is joined into blocks big enough for the fast path. It has the time of its start.
        self._bulk: CastEvent | None = None

    def feed(self, events: Iterable[CastEvent]) -> None:
        self._run(step for event in events for step in self._merge(event))

    def finish(self, ending: str = "") -> Transcript:
        self._run(self._flush())
        if ending := CUT if self.cut else ending:
            self._reader.mark(ending)
        commands = (replace(command, text=_shortened(command.text)) for command in self.commands)
        return Transcript(self._reader.finish(), (*self._first, *commands), self._reader.gaps + bool(ending))

    def _run(self, steps: Iterator[None]) -> None:
        limits, began = self._limits, time.thread_time() - self._spent
        for count, _ in enumerate(() if self.cut else steps):
            if (
                self._reader.size + self._command_size > limits.characters
                or len(self.commands) > limits.commands
                or (count % 32 == 0 and time.thread_time() - began > limits.cpu_seconds)
            ):
                self.cut = True
                break
        self._spent = time.thread_time() - began

    def _merge(self, event: CastEvent) -> Iterator[None]:
        """Output is never joined across a possible prompt, nor across a pause, which would move a command's time."""
        if self._bulk and (event.code != "o" or event.time - self._bulk.time > _MERGED_SECONDS):
            yield from self._flush()
        self._bulk = bulk = replace(self._bulk, data=self._bulk.data + event.data) if self._bulk else event
        if not (event.code == "o" and len(bulk.data) < _MAX_MERGED and _is_bulk(event.data)):
            yield from self._flush()

    def _flush(self) -> Iterator[None]:
        event, self._bulk, reader = self._bulk, None, self._reader
        if event is None:
            return
        self._now = event.time
        if event.code == "o":
            yield from reader.feed(event.data)
        elif event.code == "i":
            self._script(script_lines(event.data))
        elif event.code == "m" and not (isinstance(reader, Emulator) and reader.prompts.note_marker(event.data)):
            reader.mark(f"[{printable(event.data)}]")
        elif event.code == "r" and isinstance(reader, Emulator) and (size := _SIZE.fullmatch(event.data)):
            reader.resize(int(size[1]), int(size[2]))
        yield

    def _script(self, lines: list[str]) -> None:
        """Past the limit on commands the lines are still in the text, and so is the output that follows them."""
        self._reader.mark("\n".join(SCRIPT_PROMPT + line for line in lines))
        for line in islice(filter(None, map(str.strip, lines)), max(self._limits.commands - len(self.commands), 0)):
            self._entered(line)

    def _entered(self, text: str) -> None:
        self.commands.append(EnteredCommand(self._now, text))
        self._command_size += len(text)


class _PlainOutput:
    """Stands in for the emulator when the output had no terminal."""

    gaps = 0

    def __init__(self) -> None:
        self.size = 0
        self._sanitiser = Sanitiser()
        self._parts: list[str] = []
        self._after_cr = False

    def feed(self, data: str) -> Iterator[None]:
        if text := "".join([piece for piece in self._sanitiser.pieces(data) if piece[0] != "\x1b"]):
            rest = text.removeprefix("\n") if self._after_cr else text
            self._after_cr = text.endswith("\r")
            self._add(re.sub("[\b\v\f\x0e\x0f]", "", rest.replace("\r\n", "\n").replace("\r", "\n")))
        yield

    def mark(self, line: str) -> None:
        if self._parts and not self._parts[-1].endswith("\n"):
            self._add("\n")
        self._add(line + "\n")

    def finish(self) -> str:
        return "".join(self._parts)

    def _add(self, text: str) -> None:
        if text:
            self._parts.append(text)
            self.size += len(text)


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_COMMAND else text[:MAX_COMMAND] + "…"


def _is_bulk(data: str) -> bool:
    tail = data[data.rfind("\n") + 1 :]
    return len(data) >= _BULK and "\x1b" not in tail and not PROMPT_END.search(tail)


def _stored_command(value: object) -> EnteredCommand:
    match value:
        case {"time": int(seconds) | float(seconds), "text": str(text)}:
            return EnteredCommand(seconds, text)
    raise ValueError("a command in the transcript has no time or no text")
