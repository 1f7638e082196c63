"""Reads a recording while it is being written, as text that is safe for a terminal, and changes of size."""

import io
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, BinaryIO

import orjson

from recordings import cast, statement_log
from recordings.sanitise import Sanitiser, printable
from recordings.screen import MAX_COLUMNS, MAX_LINES

# A viewer who is further behind than this skips ahead.
_MOST_CHARACTERS = 256 * 1024
_MOST_LINES_OF_A_RESULT = 50
_LINES_AT_A_TIME = 100_000


@dataclass(frozen=True)
class TerminalSize:
    """A terminal's size, in characters."""

    columns: int
    lines: int


def drawable(columns: int, lines: int) -> TerminalSize:
    """Clamps a size, since a user can name any size and the viewer has to draw it."""
    return TerminalSize(max(2, min(columns, MAX_COLUMNS)), max(1, min(lines, MAX_LINES)))


class LiveReader:
    """A reader of one growing recording, for someone who is watching its session."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream = stream
        self._is_statement_log = name.endswith(statement_log.SUFFIX)
        self._sanitiser = Sanitiser()
        self._size: TerminalSize | None = None
        self._header = self._partial = b""
        self._results: dict[int, list[bytes]] = {}

    def close(self) -> None:
        self._stream.close()

    def read(self) -> list[str | TerminalSize]:
        """Blocks. Returns the terminal's size, if it has one, and then what has been added since the last call.

        Raises ValueError if the recording is damaged.
        """
        pieces: deque[str | TerminalSize] = deque()
        began, size, skipped = self._size, 0, False
        for _ in range(_LINES_AT_A_TIME):
            self._partial += self._stream.readline()
            if not self._partial.endswith(b"\n"):
                break
            line, self._partial = self._partial, b""
            for piece in self._pieces(line):
                pieces.append(piece)
                if isinstance(piece, TerminalSize):
                    self._size = piece
                else:
                    size += len(piece)
            while size > _MOST_CHARACTERS and len(pieces) > 1:
                if isinstance(dropped := pieces.popleft(), TerminalSize):
                    began = dropped
                else:
                    size, skipped = size - len(dropped), True
        found: list[str | TerminalSize] = [began] if began and pieces else []
        found += ["\r\n[skipping ahead]\r\n"] * skipped
        for kind, run in groupby(pieces, type):
            alike = list(run)
            found += alike[-1:] if kind is TerminalSize else [self._sanitiser.feed("".join(map(str, alike)))]
        return [piece for piece in found if piece]

    def _pieces(self, line: bytes) -> Iterator[str | TerminalSize]:
        value = orjson.loads(line)
        if not self._header:
            self._header = line
            # Only a terminal has a TERM.
            if "env" in value:
                yield drawable(value["width"], value["height"])
            if "command" in value:
                yield f"$ {printable(value['command'])}\r\n"
        elif self._is_statement_log:
            yield self._statement(line, value)
        elif value[1] == "o":
            yield str(value[2])
        elif value[1] == "i":
            yield "".join(f"{cast.SCRIPT_PROMPT}{line}\r\n" for line in cast.script_lines(value[2]))
        elif value[1] == "r":
            columns, lines = value[2].split("x")
            yield drawable(int(columns), int(lines))

    def _statement(self, line: bytes, value: dict[str, Any]) -> str:
        # A statement shows at once, and its result as one table when it is complete.
        lines = [line] if "statement" in value else self._results.setdefault(value["step"], [])
        if "statement" not in value and ("end" in value or len(lines) < _MOST_LINES_OF_A_RESULT):
            lines.append(line)
        if "end" in value:
            del self._results[value["step"]]
        elif "statement" not in value:
            return ""
        return "".join(f"{text}\r\n" for text in statement_log.render(io.BytesIO(b"".join([self._header, *lines]))))
