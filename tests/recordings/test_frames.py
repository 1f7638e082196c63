"""The encrypted format: what it hides, what it notices, and reading it while it grows."""

import hmac
import random
import tracemalloc
import zlib

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from recordings.frames import MAX_PLAIN, Damaged, FrameEncoder
from recordings.storage import RecordingFolder
from tests.recordings.support import KEY, digest_of

HEADER = 48
LINES = [b"first line\n", b"other line\n", b"third line\n"]
FRAME = 4 + len(LINES[0]) + 16


@pytest.fixture
def folder(tmp_path):
    return RecordingFolder(tmp_path, KEY)


def record(folder, name, pieces):
    sink = folder.create(name)
    for piece in pieces:
        sink.write(piece)
    return sink.close()


def content(folder, name):
    with folder.open(name) as file:
        return file.read()


def digest_or_none(folder, name):
    try:
        return folder.digest(name)
    except Damaged:
        return None


def test_the_format_is_as_the_manual_has_it(folder, tmp_path):
    record(folder, "day/a", LINES)
    folder.put("day/b", b"".join(LINES) * 50)
    for name, kinds, plain in (("day/a", [0, 0, 0], b"".join(LINES)), ("day/b", [1], b"".join(LINES) * 50)):
        data = (tmp_path / name).read_bytes()
        assert data[:16] == b"\x89BSTREC\1" + hmac.digest(KEY, b"bastion recording key id", "sha256")[:8]
        assert b"line" not in data
        extracted = hmac.digest(data[:HEADER], KEY, "sha256")
        cipher = AESGCM(hmac.digest(extracted, b"bastion recording " + name.encode() + b"\1", "sha256"))
        rest, found = data[HEADER:], b""
        for number, kind in enumerate(kinds):
            end = 4 + int.from_bytes(rest[1:4]) + 16
            body = cipher.decrypt(number.to_bytes(12), rest[4:end], rest[:4])
            assert rest[0] == kind
            rest, found = rest[end:], found + (zlib.decompress(body, -15) if kind else body)
        assert (rest, found) == (b"", plain)


def test_the_same_name_and_text_never_give_the_same_bytes(folder, tmp_path):
    endings = set()
    for _ in range(2):
        folder.put("a", b"text")
        endings.add((tmp_path / "a").read_bytes()[HEADER:])
    assert len(endings) == 2


@pytest.mark.parametrize("pieces", [LINES, [], None], ids=["recorded", "empty", "put"])
def test_any_change_to_a_closed_file_shows(folder, tmp_path, pieces):
    folder.put("a", LINES[0] * 20) if pieces is None else record(folder, "a", pieces)
    data, logged = (tmp_path / "a").read_bytes(), folder.digest("a")
    changes = [data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :] for at in range(len(data)) for bit in (1, 128)]
    changes += [data[:at] for at in range(len(data))] + [data[:at] + data[at + 1 :] for at in range(len(data))]
    changes += [data + more for more in (b"\0", b"\n", b"\x89", bytes(20), b"\0\0\0\5ab", data[-FRAME:] or b"x")]
    for changed in changes:
        (tmp_path / "a").write_bytes(changed)
        assert digest_or_none(folder, "a") != logged, changed


def test_frames_cannot_be_reordered_or_moved_nor_files_renamed(folder, tmp_path):
    record(folder, "a", LINES)
    record(folder, "b", LINES)
    a, b = ((tmp_path / name).read_bytes() for name in "ab")
    first, second, third = (a[at : at + FRAME] for at in range(HEADER, len(a), FRAME))
    for frames in (second + first + third, first + third, first + first, first + b[HEADER + FRAME :]):
        (tmp_path / "a").write_bytes(a[:HEADER] + frames)
        with pytest.raises(Damaged, match="the frame at byte"):
            content(folder, "a")
    (tmp_path / "a").write_bytes(b)
    with pytest.raises(Damaged):
        content(folder, "a")


def test_another_key_or_format_is_named(folder, tmp_path):
    record(folder, "a", LINES)
    with pytest.raises(Damaged, match="another key"):
        content(RecordingFolder(tmp_path, b"k" * 32), "a")
    (tmp_path / "a").write_bytes(b"\x89BSTREC\2" + bytes(100))
    with pytest.raises(Damaged, match="in format 2"):
        content(folder, "a")
    with pytest.raises(ValueError, match="has 0 bytes"):
        RecordingFolder(tmp_path, b"")


def test_a_plain_file_opens_and_is_encrypted_by_compacting(folder, tmp_path):
    for plain in (b"{", b"".join(LINES) * 10_000):
        (tmp_path / "a").write_bytes(plain)
        assert (content(folder, "a"), folder.digest("a"), folder.salvage("a")) == (plain, *[digest_of(plain)] * 2)
        folder.compact("a")
        assert (tmp_path / "a").read_bytes().startswith(b"\x89") and content(folder, "a") == plain


def test_a_reader_follows_a_file_that_grows_byte_by_byte(folder, tmp_path):
    record(folder, "a", [b"one\ntw", b"o\n", b"three\n"])
    data, read = (tmp_path / "a").read_bytes(), []
    with (tmp_path / "a").open("wb", buffering=0) as growing, folder.open("a") as file:
        for byte in data:
            read += iter(file.readline, b"")
            growing.write(bytes([byte]))
        assert read + list(file) == [b"one\n", b"tw", b"o\n", b"three\n"]


@pytest.mark.parametrize("zeros", [0, 4096], ids=["killed", "power cut"])
def test_a_cut_file_is_salvaged_up_to_its_last_whole_frame(folder, tmp_path, zeros):
    record(folder, "a", LINES)
    data = (tmp_path / "a").read_bytes()
    for cut in range(HEADER if zeros else 0, len(data) + 1, 3):
        if zeros and (cut - HEADER) % FRAME > FRAME - 4:
            continue
        (tmp_path / "a").write_bytes(data[:cut] + bytes(zeros))
        kept = b"".join(LINES[: max(cut - HEADER, 0) // FRAME])
        assert zeros or content(folder, "a") == kept
        assert folder.salvage("a") == folder.digest("a") == digest_of(kept)


def test_damage_is_neither_salvaged_nor_compacted_away(folder, tmp_path):
    record(folder, "a", LINES * 100)
    data = (tmp_path / "a").read_bytes()
    for changed in (data + b"x", data[:200] + bytes(FRAME) + data[200 + FRAME :]):
        (tmp_path / "a").write_bytes(changed)
        with pytest.raises(Damaged):
            folder.compact("a")
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [changed]
    assert folder.salvage("a").size < 100 and (tmp_path / "a").read_bytes() == changed


def test_compacting_waits_for_the_writer_and_keeps_the_digest_and_readers(folder, tmp_path):
    sink, lines = folder.create("a"), [b'[%d.25,"o","k"]\n' % number for number in range(30_000)]
    for line in lines[:-1]:
        sink.write(line)
    folder.compact("a")
    sink.write(lines[-1])
    logged, before = sink.close(), (tmp_path / "a").stat().st_size
    with folder.open("a") as file:
        first = file.readline()
        folder.compact("a")
        assert [first, *file] == lines
    assert folder.digest("a") == logged == digest_of(b"".join(lines))
    assert (tmp_path / "a").stat().st_size < before / 10


def test_memory_is_bounded(folder, tmp_path):
    folder.put("large", LINES[0] * 1_000_000)
    (tmp_path / "bomb").write_bytes(FrameEncoder(KEY, "bomb").frame(bytes(40 * MAX_PLAIN), compress=True))
    tracemalloc.start()
    try:
        folder.compact("large")
        assert folder.digest("large").size == 11_000_000 and digest_or_none(folder, "bomb") is None
        assert tracemalloc.get_traced_memory()[1] < 10 * MAX_PLAIN
    finally:
        tracemalloc.stop()


def test_any_writes_read_back_and_any_bytes_are_read_or_refused(folder, tmp_path):
    chance = random.Random(6)
    for number in range(20):
        sizes = chance.choices([0, 1, 100, MAX_PLAIN - 1, MAX_PLAIN, MAX_PLAIN + 1], k=3)
        pieces, name = [chance.randbytes(size) for size in sizes], str(number)
        assert record(folder, name, pieces) == digest_of(b"".join(pieces))
        assert content(folder, name) == b"".join(pieces)
        start = (tmp_path / name).read_bytes()[:HEADER]
        (tmp_path / name).write_bytes(start + bytes([number % 3, 0, 0, number]) + chance.randbytes(30))
        assert digest_or_none(folder, name) is None
