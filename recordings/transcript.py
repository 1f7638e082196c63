"""A recording as text to read and search, with a best-effort list of its commands.

This is slow work, for a process other than the relay. The cast remains the evidence: text that was
overwritten in place, and what an editor or a pager showed, are in the replay only.
"""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import orjson

from recordings.cast import BadCast, Event, Header
from recordings.commands import PROMPT_END, Command
from recordings.emulator import GAP, Emulator
from recordings.harmless import Filter, plain

__all__ = ["CUT", "GAP", "Command", "Limits", "Transcript", "transcribe"]

VERSION = 1
CUT = "[the transcript ends here, at its limit; the replay has the rest]"

_SIZE = re.compile("([0-9]{1,10})x([0-9]{1,10})")
_BULK = 512
_MAX_MERGED = 256 * 1024


@dataclass(frozen=True)
class Limits:
    """Past any of these the transcript ends with `CUT`, which counts as a gap."""

    characters: int = 16_000_000
    cpu_seconds: float = 60.0
    commands: int = 20_000


@dataclass(frozen=True)
class Transcript:
    text: str
    commands: tuple[Command, ...]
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


_LIMITS = Limits()


def transcribe(header: Header, events: Iterable[Event], *, terminal: bool, limits: Limits = _LIMITS) -> Transcript:
    """A damaged cast gives the text up to the damage, and a gap."""
    commands = [Command(0.0, "\n".join(map(plain, header.command.split("\n"))))] if header.command else []
    now, command_size, ending = 0.0, 0, ""

    def entered(text: str) -> None:
        nonlocal command_size
        commands.append(Command(now, text))
        command_size += len(text)

    def steps() -> Iterator[None]:
        nonlocal now
        for event in _merged(events):
            now = event.time
            if event.code == "o":
                yield from reader.feed(event.data)
            elif event.code == "m":
                reader.mark(f"[{plain(event.data)}]")
            elif event.code == "r" and (size := _SIZE.fullmatch(event.data)):
                reader.resize(int(size[1]), int(size[2]))
            yield

    reader = Emulator(header.width, header.height, entered) if terminal else _Lines()
    deadline = time.thread_time() + limits.cpu_seconds
    try:
        for count, _ in enumerate(steps()):
            if (
                reader.size + command_size > limits.characters
                or len(commands) > limits.commands
                or (count % 32 == 0 and time.thread_time() > deadline)
            ):
                ending = CUT
                break
    except BadCast:
        ending = GAP
    if ending:
        reader.mark(ending)
    return Transcript(reader.finish(), tuple(commands), reader.gaps + bool(ending))


class _Lines:
    """Stands in for the emulator when the output had no terminal."""

    gaps = 0

    def __init__(self) -> None:
        self.size = 0
        self._filter = Filter()
        self._parts: list[str] = []
        self._after_cr = False

    def feed(self, data: str) -> Iterator[None]:
        if text := "".join([piece for piece in self._filter.pieces(data) if piece[0] != "\x1b"]):
            rest = text.removeprefix("\n") if self._after_cr else text
            self._after_cr = text.endswith("\r")
            self._add(re.sub("[\b\v\f\x0e\x0f]", "", rest.replace("\r\n", "\n").replace("\r", "\n")))
        yield

    def resize(self, columns: int, lines: int) -> None:
        """Without a terminal nothing wraps."""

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


def _merged(events: Iterable[Event]) -> Iterator[Event]:
    """Joins bulk output into blocks big enough for the fast path, but never across a possible prompt."""
    held, now = "", 0.0
    try:
        for event in events:
            if event.code == "o":
                held, now = held + event.data, event.time
                if len(held) < _MAX_MERGED and _is_bulk(event.data):
                    continue
            if held:
                yield Event(now, "o", held)
                held = ""
            if event.code != "o":
                yield event
    except BadCast:
        yield Event(now, "o", held)
        raise
    yield Event(now, "o", held)


def _is_bulk(data: str) -> bool:
    tail = data[data.rfind("\n") + 1 :]
    return len(data) >= _BULK and "\x1b" not in tail and not PROMPT_END.search(tail)


def _stored_command(value: object) -> Command:
    match value:
        case {"time": int(seconds) | float(seconds), "text": str(text)}:
            return Command(seconds, text)
    raise ValueError("a command in the transcript has no time or no text")
