"""The recording of a session of statements: JSON lines, written as they go.

The first line is `{"version": 1, "format": "answers"}`. Each other has `step` and `time` (seconds from the start), and
one of `statement` (with `arguments`, `policy`, and `refused` if it was), `columns`, `rows` (or both), `body` (a
piece of text, with `as` for whose or what it is), `cut` and `end`.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import orjson
from wcwidth import wcswidth

from recordings.cast import BadCast
from recordings.frames import MAX_PLAIN
from recordings.sanitise import printable
from recordings.storage import Digest, RecordingSink
from recordings.transcript import Transcript, TranscriptLimits

SUFFIX = ".answers.jsonl"
_PIECE = 64 << 10
_PAGE = 1000
_WIDEST = 60
_LONGEST_LINE = 1 << 16
_ROWS_CUT = "[the rest of the rows are kept as count and hash]"
_BODY_CUT = "[the rest is kept as size and hash]"


class StatementLogWriter:
    """A writer of one session's statements and their results, which owns its sink."""

    def __init__(self, sink: RecordingSink) -> None:
        self._sink = sink
        self._unwritten: deque[bytes | Callable[[], bytes]] = deque()
        sink.write(orjson.dumps({"version": 1, "format": "answers"}) + b"\n")

    def write(self, step: int, seconds: float, **facts: object) -> None:
        """The line has reached the sink when this returns. Otherwise it raises OSError."""
        while self._unwritten:
            self.write_more()
        self._sink.write(_line(step, seconds, facts))

    def begin(self, step: int, seconds: float, rows: list[bytes], **facts: object) -> None:
        """Starts a long line of rows, given as pieces of JSON. `write_more` goes on with it, as any other line does."""
        # JSON has no NUL, so one marks the place of the rows.
        head, tail = _line(step, seconds, {"rows": orjson.Fragment(b"[\0]"), **facts}).split(b"\0")
        self._unwritten += (head, *rows, tail)

    def begin_statement(self, step: int, seconds: float, statement: str, **facts: object) -> None:
        """Writes a statement's line, or if that is long, only starts it."""
        if len(statement) <= _PIECE:
            self.write(step, seconds, statement=statement, **facts)
            return
        head, tail = _line(step, seconds, {"statement": orjson.Fragment(b'"\0"'), **facts}).split(b"\0")
        self._unwritten += (head, *(partial(_piece, statement, at) for at in range(0, len(statement), _PIECE)), tail)

    @property
    def is_writing(self) -> bool:
        return bool(self._unwritten)

    def write_more(self) -> bool:
        """Returns whether more is left."""
        some = bytearray()
        while self._unwritten and len(some) < MAX_PLAIN // 2:
            some += piece if isinstance(piece := self._unwritten.popleft(), bytes) else piece()
        self._sink.write(bytes(some))
        return bool(self._unwritten)

    def close(self) -> Digest:
        return self._sink.close()


def _line(step: int, seconds: float, facts: Mapping[str, object]) -> bytes:
    line = {"step": step, "time": int(seconds * 1000 + 0.5) / 1000, **facts}
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def _piece(text: str, at: int) -> bytes:
    return orjson.dumps(text[at : at + _PIECE])[1:-1]


def read(stream: BinaryIO) -> Iterator[dict[str, Any]]:
    """Yields the lines after the header, without a torn last line."""
    for number, line in enumerate(stream, 1):
        try:
            if line.endswith(b"\n") and number > 1:
                yield orjson.loads(line)
        except ValueError:
            raise BadCast(f"line {number} is damaged") from None


@dataclass
class _Result:
    columns: Sequence[str] = ()
    rows: list[Sequence[str | None]] = field(default_factory=list)
    label: str | None = None
    # The last line of a body, while it is incomplete.
    rest: str = ""

    def add(self, label: str, text: str) -> Iterator[str]:
        if label != self.label:
            yield from self.draw()
            yield from [f"[{printable(label)}]"] if label else ["[answer]"] * (self.label is not None)
        *lines, self.rest = (self.rest + text).split("\n")
        self.label = label
        yield from (f"  {printable(line.removesuffix(chr(13)).expandtabs(4))}" for line in lines)
        if len(self.rest) > _LONGEST_LINE:
            yield from self.draw()

    def draw(self) -> Iterator[str]:
        if self.rest:
            yield f"  {printable(self.rest.expandtabs(4))}"
        self.rest = ""
        if self.rows:
            cells = [
                [printable(cell) if cell is not None else "NULL" for cell in row] for row in (self.columns, *self.rows)
            ]
            widths = [min(max(map(wcswidth, column)), _WIDEST) for column in zip(*cells, strict=False)]
            lines = [
                " | ".join(cell + " " * (width - wcswidth(cell)) for cell, width in zip(row, widths, strict=False))
                for row in cells
            ]
            yield from (f" {line}".rstrip() for line in lines[:1])
            yield "+".join("-" * (width + 2) for width in widths)
            yield from (f" {line}".rstrip() for line in lines[1:])
        self.rows = []


# Gives the lines, if there are any, that replace the recording's own account of how a step ended.
Ending = Callable[[int], Sequence[str] | None]


def render(stream: BinaryIO, ending: Ending = lambda step: None, only: int | None = None) -> Iterator[str]:
    """Yields statements and tables as lines that are safe to print. Pipelined statements appear with their results.

    `only` selects one step.
    """
    try:
        yield from _rendered((line for line in read(stream) if only in (None, line["step"])), ending)
    except BadCast:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadCast("a line is not as the bastion writes them") from None


def _rendered(lines: Iterator[dict[str, Any]], ending: Ending) -> Iterator[str]:
    asked: dict[int, dict[str, Any]] = {}
    results: dict[int, _Result] = {}
    for line in lines:
        step = line["step"]
        if "statement" in line:
            asked[step] = line
            if "refused" not in line:
                continue
        if statement := asked.pop(step, None):
            yield from _statement(statement)
        if "columns" in line:
            results[step] = _Result(line["columns"])
        if "body" in line:
            yield from results.setdefault(step, _Result()).add(line.get("as", ""), line["body"])
            continue
        result = results.get(step) or _Result()
        result.rows += line.get("rows", ())
        if "rows" not in line or len(result.rows) >= _PAGE:
            yield from result.draw()
        if "cut" in line:
            yield _ROWS_CUT if result.columns else _BODY_CUT
        if "end" in line or "refused" in line:
            results.pop(step, None)
            own = line["end"] if "end" in line else f"refused: {line['refused']}"
            yield from (*map(printable, [own] if (given := ending(step)) is None else given), "")
    for result in results.values():
        yield from result.draw()
    for statement in asked.values():
        yield from _statement(statement)


def _statement(line: dict[str, Any]) -> Iterator[str]:
    yield f"-- step {line['step']:d}, at {line['time']:.1f}s, policy {printable(line['policy'][:12])}"
    yield from (printable(part.expandtabs(4)) for part in line["statement"].strip().splitlines())
    if line.get("arguments"):
        yield "-- " + ", ".join(f"${number} = {printable(value)}" for number, value in enumerate(line["arguments"], 1))


def transcribe(stream: BinaryIO) -> Transcript:
    lines: list[str] = []
    room = TranscriptLimits().characters
    for line in render(stream):
        if (room := room - len(line) - 1) < 0:
            return Transcript("\n".join([*lines, "[the transcript ends here: see the replay]\n"]), (), 1)
        lines.append(line)
    return Transcript("\n".join(lines), (), 0)
