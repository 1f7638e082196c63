"""Real programs draw made-up customers on a terminal, and pyte shows what can be read there and in the replay."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import ClassVar

import pexpect
import pyte

from bastion.masking import Masker
from benchmarks.masking.values import generate
from tests.harness.postgres import Postgres

WIDTHS = (40, 53, 67, 80, 100, 132)
HEIGHT = 16
HEADING = ("Program", *(f"{width} columns" for width in WIDTHS), "Three quarters of a value")
_ROWS = 30
_SILENCE, _PATIENCE = 0.2, 30


@dataclass(frozen=True)
class Program:
    """A shell command, and the keys to press once it has drawn. The screen is judged after each."""

    command: str
    keys: tuple[str, ...] = ()
    # What shows that it has started.
    ready: bytes = b"note"


_VIM = "vim -u DEFAULTS -i NONE -n customers.csv"
_VIM_KEYS = ("\x05", "\x06", "\x19", "\x04", "G", "\x02")
_LESS_KEYS = ("j", " ", "j", "k", "k", "b", "G")
_TMUX = "tmux -u -S socket -f /dev/null new-session"
_SHOW = shlex.quote("read x; head -4 customers.csv; read x; tail -9 customers.csv; read x")
_TRICKLE = shlex.quote('read x; while read -r row; do echo "$row"; sleep 0.01; done < customers.csv; read x')
_PSQL = """psql -X "$DATABASE" -P format=wrapped -f query.sql"""
PROGRAMS = {
    "vim": Program(_VIM, _VIM_KEYS),
    "vim, `number`": Program(f"{_VIM} -c 'set number'", _VIM_KEYS),
    "vim, `linebreak` and colours": Program(f"{_VIM} -c 'set number linebreak hls ft=sql' -c /1", _VIM_KEYS),
    "vim, `nowrap`": Program(f"{_VIM} -c 'set nowrap'", ("\x06", "7zl", "zL", "zL", "3zh", "\x06")),
    "vim, `vsplit`": Program(f"{_VIM} -c 'set number' -c vsplit", ("\x05", "\x06", "\x17l", "\x06", "\x19")),
    "less": Program("less customers.csv", _LESS_KEYS),
    "less `-N`": Program("less -N customers.csv", _LESS_KEYS),
    "less `-S`": Program("less -S customers.csv", ("j", "\x1bOC", "\x1bOC", " ", "\x1bOD")),
    "tmux, two panes": Program(
        f"{_TMUX} {_SHOW} \\; split-window -h {_SHOW}", ("\r", "\x02o", "\r", "\r", "\x02o\r"), b"[0]"
    ),
    "tmux, both scrolling": Program(
        f"{_TMUX} {_TRICKLE} \\; split-window -h {_TRICKLE} \\; set -w synchronize-panes",
        ("\r", "\x02[\x1b[5~"),
        b"[0]",
    ),
    "tmux, with vim": Program(f'{_TMUX} cat \\; split-window -h "{_VIM}"', ("\x05", "\x06", ":set number\r")),
    "psql, `wrapped`": Program(f"{_PSQL} -P pager=off"),
    "psql, `wrapped` and `\\x`": Program(f"{_PSQL} -P pager=off -x"),
    "psql, `wrapped` in Unicode": Program(f"{_PSQL} -P pager=off -P linestyle=unicode -P border=2"),
    "psql, `wrapped` in less": Program(f"{_PSQL} -P columns=$COLUMNS | less", ("j", "j", " ")),
    "bash, a long command": Program(
        "HISTFILE=customers.csv bash --norc", ("\x1b[A", "\x1b[A", "\x1b[A", "\x01x"), b"bash-"
    ),
    "fold": Program("head -6 customers.csv | fold -w $COLUMNS"),
    "cut at the margin, as by ps": Program("head -15 customers.csv | cut -c -$COLUMNS"),
    "watch": Program("watch -t -n 60 cat customers.csv"),
}


class _Screen(pyte.Screen):
    # pyte raises on the private forms of these two, which vim and tmux send, and does not scroll on request.
    def select_graphic_rendition(self, *attributes: int, private: bool = False) -> None:
        pass

    def report_device_status(self, mode: int = 0, **options: bool) -> None:
        pass

    def scroll_up(self, count: int = 1) -> None:
        self._at_top(self.delete_lines, count)

    def scroll_down(self, count: int = 1) -> None:
        self._at_top(self.insert_lines, count)

    def _at_top(self, edit, count: int) -> None:
        place = self.cursor.x, self.cursor.y
        self.cursor.y = self.margins.top if self.margins else 0
        edit(count)
        self.cursor.x, self.cursor.y = place


class _Stream(pyte.ByteStream):
    csi: ClassVar = {**pyte.Stream.csi, "S": "scroll_up", "T": "scroll_down"}
    events = pyte.Stream.events | {"scroll_up", "scroll_down"}


@cache
def customers() -> list[tuple[str, ...]]:
    """The notes differ in length, so that every margin cuts each kind of value somewhere."""
    dice = Random(1)
    emails = [f"{name}.{dice.getrandbits(20):x}@{dice.getrandbits(20):x}.example.com" for name in ["ana"] * _ROWS]
    cpfs, cards = generate("cpf", _ROWS), generate("card", _ROWS)
    return [
        (f"n{number}", ("lorem ipsum " * 9)[: dice.randrange(1, 20 if number % 2 else 90)].strip(), *values, "Recife")
        for number, values in enumerate(zip(emails, cpfs, cards, strict=True))
    ]


def values() -> list[str]:
    return [value for row in customers() for value in row[2:5]]


def _write_files(folder: Path) -> None:
    lines = ["id,note,email,cpf,card,city", *map(",".join, customers())]
    (folder / "customers.csv").write_text("\n".join(lines) + "\n")
    rows = ", ".join(str((f"{row[1][:30]} {row[3]}", row[2], row[4])) for row in customers()[:12])
    (folder / "query.sql").write_text(f"select * from (values {rows}) as t (note, email, card);")


def capture(program: Program, width: int, database: str = "") -> list[bytes]:
    """What the program sends at its start and after each key."""
    with tempfile.TemporaryDirectory() as folder:
        _write_files(Path(folder))
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        command = f"COLUMNS={width}; {program.command}"
        child = pexpect.spawn(
            "sh", ["-c", command], cwd=folder, env=environment | {"DATABASE": database}, dimensions=(HEIGHT, width)
        )
        child.delaybeforesend = None
        try:
            steps = [_drawn(child, _PATIENCE, program.ready)]
            for keys in program.keys:
                child.send(keys)
                steps.append(_drawn(child, 2, b""))
        finally:
            if "tmux" in program.command:
                subprocess.run(["tmux", "-S", "socket", "kill-server"], cwd=folder, check=False)
            child.close(force=True)
    return steps


def _drawn(child: pexpect.spawn, patience: float, ready: bytes) -> bytes:
    data, deadline = b"", time.monotonic() + patience
    with suppress(pexpect.TIMEOUT, pexpect.EOF):
        while True:
            waits = _SILENCE if data and ready in data else max(0, deadline - time.monotonic())
            data += child.read_nonblocking(65536, waits)
    return data


def masked(masker: Masker, steps: Sequence[bytes], width: int) -> tuple[list[bytes], list[bytes]]:
    """The steps as the user gets them, with a silence after each, and as they are recorded."""
    stream = masker.stream(terminal=True)
    stream.resize(width, HEIGHT)
    shown, stored = [], []
    for step in steps:
        outputs = stream.feed(step)
        shown.append(outputs[0] + stream.release())
        stored.append(outputs[1])
    stored.append(stream.close()[1])
    return shown, stored


def screens(steps: Iterable[bytes], width: int, height: int = HEIGHT) -> list[list[str]]:
    screen = _Screen(width, height)
    stream, drawn = _Stream(screen), []
    for step in steps:
        stream.feed(step)
        drawn.append(["".join(screen.buffer[y][x].data for x in range(width)) for y in range(height)])
    return drawn


def _goes_down(value: str, rows: Sequence[str]) -> bool:
    """Whether the value is in the first row, or starts there and goes on in the next, anywhere in each."""
    if not rows or value in rows[0]:
        return bool(rows)
    longest = next((size for size in range(len(value), 0, -1) if value[:size].strip() in rows[0]), 0)
    return longest > 0 and _goes_down(value[longest:].strip(), rows[1:])


def whole(drawn: Iterable[Sequence[str]]) -> set[str]:
    """The values that can be read on one of these screens, over up to three rows."""
    texts = [(rows, "\n".join(rows)) for rows in drawn]
    return {
        value
        for value in values()
        for rows, text in texts
        if (value[:6] in text or value[-6:] in text)
        and any(_goes_down(value, rows[top : top + 3]) for top in range(len(rows)))
    }


def mostly(drawn: Iterable[Sequence[str]]) -> set[str]:
    """The values of which three quarters can be read in one piece."""
    text = "\n".join(row for rows in drawn for row in rows)
    return {value for value in values() if value[len(value) // 4 :] in text or value[: -(len(value) // 4)] in text}


def row(masker: Masker, name: str, database: str) -> tuple[str, ...]:
    """At each width, the whole values without masking and with it. Then the same for those that are mostly shown."""
    cells, before, after = [], 0, 0
    for width in WIDTHS:
        steps = capture(PROGRAMS[name], width, database)
        clear = screens(steps, width)
        left = [screen for output in masked(masker, steps, width) for screen in screens(output, width)]
        cells.append(f"{len(whole(clear))} → {len(whole(left))}")
        before, after = before + len(mostly(clear)), after + len(mostly(left))
    return name, *cells, f"{before} → {after}"


def table(masker: Masker) -> Iterator[tuple[str, ...]]:
    with closing(Postgres()) as postgres:
        for name in PROGRAMS:
            yield row(masker, name, postgres.maintenance.dsn())
