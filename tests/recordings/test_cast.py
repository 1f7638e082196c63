import errno
import io
import os
import sys
from dataclasses import replace
from pathlib import Path

import pexpect
import pytest

from recordings.cast import MAX_LINE, BadCast, CastEvent, CastHeader, CastWriter, dump, join, read
from recordings.storage import RecordingFolder

HEADER = CastHeader(120, 40, 1_700_000_000, "xterm", None, "web-1")


class Memory:
    def __init__(self, room=sys.maxsize):
        self.data, self.room, self.closed = b"", room, False

    def write(self, data):
        self.data += data[: self.room]
        if len(data) > self.room:
            raise OSError(errno.ENOSPC, "No space left on device")

    def close(self):
        self.closed = True


def cast(header, *events):
    return b"".join(dump(header, events))


def events_of(data):
    return list(read(io.BytesIO(data))[1])


def recorded(chunks, terminal=True):
    sink = Memory()
    writer = CastWriter(sink, HEADER, terminal=terminal)
    for chunk in chunks:
        writer.output(0, chunk)
    writer.close()
    return "".join(event.data for event in events_of(sink.data))


def test_it_reads_back_and_asciinema_plays_it(tmp_path):
    folder = RecordingFolder(tmp_path, bytes(32))
    writer = CastWriter(folder.create("a.cast"), HEADER, terminal=True)
    writer.output(0.01, "olá ".encode())
    writer.resize(0.02, 80, 24)
    writer.resize(0.02, 0, 0)
    writer.marker(0.03, "note")
    writer.output(0.02, b"MARK\r\n")
    assert writer.close() == folder.digest("a.cast")
    with folder.open("a.cast") as file:
        header, events = read(file)
        assert header == HEADER
        assert list(events) == [
            CastEvent(0.01, "o", "olá "),
            CastEvent(0.02, "r", "80x24"),
            CastEvent(0.03, "m", "note"),
            CastEvent(0.03, "o", "MARK\r\n"),
        ]
    with folder.open("a.cast") as file:
        (tmp_path / "plain.cast").write_bytes(file.read())
    asciinema = Path(sys.executable).with_name("asciinema")
    environment = {"HOME": str(tmp_path), "LANG": "C.UTF-8"}
    shown, status = pexpect.run(f"{asciinema} play plain.cast", cwd=tmp_path, env=environment, withexitstatus=True)
    assert status == 0
    assert "olá MARK" in shown.decode()


@pytest.mark.parametrize(
    ("data", "terminal", "text"),
    [
        ("é漢🙂\n".encode(), True, "é漢🙂\n"),
        (b"**\x18B00\xff\xfeMARK\xe6", True, "**\x18B00\ufffd\ufffdMARK\ufffd"),
        (b"a\nb\r\nc\r\r\n\n", False, "a\r\nb\r\nc\r\r\n\r\n"),
    ],
)
def test_output_whole_and_byte_by_byte(data, terminal, text):
    assert recorded([data], terminal) == recorded([bytes([byte]) for byte in data], terminal) == text


def test_whatever_is_written_can_be_read():
    assert recorded([b"\0" * MAX_LINE]) == "\0" * MAX_LINE
    sink = Memory()
    CastWriter(sink, CastHeader(0, 0, 1, "\udcff", "\1" * MAX_LINE), terminal=True)
    header, _ = read(io.BytesIO(sink.data))
    assert (header.width, header.height, header.term, header.command[-1]) == (80, 24, "\ufffd", "…")


def test_nothing_follows_a_failed_write(tmp_path, monkeypatch):
    folder = RecordingFolder(tmp_path, bytes(32))
    writer = CastWriter(folder.create("a"), HEADER, terminal=True)
    writer.output(1, b"kept\xe6")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "write", lambda _, data: Memory(room=0).write(data))
        writer.output(2, b"lost\xe6")
    with pytest.raises(OSError, match="No space"):
        writer.output(2, b"lost\xe6")
    assert writer.close() == folder.digest("a")
    with folder.open("a") as file:
        assert events_of(file.read()) == [CastEvent(1, "o", "kept")]


def test_a_failed_header_closes_the_sink():
    sink = Memory(room=3)
    with pytest.raises(OSError):
        CastWriter(sink, HEADER, terminal=True)
    assert sink.closed


def test_it_plays_up_to_any_cut():
    events = [CastEvent(1, "o", "é"), CastEvent(2, "o", "漢")]
    data = cast(HEADER, *events)
    for cut in range(len(cast(HEADER)), len(data)):
        assert events_of(data[:cut]) == events[: data[:cut].count(b"]")]


@pytest.mark.parametrize("line", [b"x", b"{}", b'[1,"o"]', b'[-1,"o",""]', b'[1e99,"o",""]', b'[1,"o",2]', b"[" * 5000])
def test_a_bad_line_is_named(line):
    with pytest.raises(BadCast, match="line 3"):
        events_of(cast(HEADER, CastEvent(0, "o", "a")) + line + b"\n")


def test_a_long_line_is_not_read_whole():
    stream = io.BytesIO(cast(HEADER) + b"x" * 3 * MAX_LINE)
    with pytest.raises(BadCast, match="line 2: longer"):
        list(read(stream)[1])
    assert stream.tell() < 2 * MAX_LINE


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]\n",
        b'{"version":1,"width":1,"height":1}\n',
        b'{"version":2,"width":"1","height":1}\n',
        b'{"version":2,"width":1,"height":1,"command":3}\n',
    ],
)
def test_a_bad_header(data):
    with pytest.raises(BadCast, match="line 1"):
        read(io.BytesIO(data))


def test_join():
    opened = []

    def opener(data):
        return lambda: opened.append(io.BytesIO(data)) or opened[-1]

    first = cast(replace(HEADER, command="ls\x1b"), CastEvent(2, "o", "a"), CastEvent(1, "r", "80x24"))
    second = cast(CastHeader(80, 24, 5), CastEvent(1, "o", "b\r\n"))
    third = cast(replace(HEADER, command="id"), CastEvent(0.5, "o", "c"))
    header, events = join([opener(data) for data in (b'{"vers', first, second, third)])
    assert header == HEADER
    assert list(events) == [
        CastEvent(0, "o", "$ ls\\x1b\r\n"),
        CastEvent(2, "o", "a"),
        CastEvent(2, "r", "80x24"),
        CastEvent(2, "o", "\r\n"),
        CastEvent(3, "o", "b\r\n"),
        CastEvent(3, "r", "120x40"),
        CastEvent(3, "o", "$ id\r\n"),
        CastEvent(3.5, "o", "c"),
    ]
    assert all(stream.closed for stream in opened)
    with pytest.raises(BadCast):
        join([])


def test_a_dump_is_safe_to_print():
    text = "é\x1b\x7f\x9b\u202e\u2066"
    data = cast(replace(HEADER, title=text), CastEvent(0, "o", text))
    assert data.decode().replace("\n", "").isprintable()
    assert events_of(data) == [CastEvent(0, "o", text)]
