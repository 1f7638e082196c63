"""A stream is cut into slices by the work that they will cost, and that changes no mask."""

import pytest

from bastion.masking import KINDS, MaskPlan
from bastion.masking.detectors import BUILT_IN
from bastion.masking.detectors.secrets import options
from bastion.masking.grid import Grid
from bastion.masking.layouts import pairs
from bastion.masking.layouts.rows import Cells
from bastion.masking.scanner import Scanner
from bastion.masking.screen_text import ScreenText
from tests.bastion.masking.samples import CASES, plain

CHEAP = b"2026-01-02T03:04:05 served /orders in 12 ms\n" * 8000
FULL_SCREEN = b"\x1b[?1049h" + b"word " * 380


@pytest.fixture
def masker(engine):
    return engine.masker(MaskPlan(KINDS))


def in_slices(stream, data):
    start = 0
    while start < len(data):
        size = stream.slice_size(data, start, in_steps=True)
        yield stream.feed(data[start : (start := start + size)]) if size else (b"", b"")


def on_screen(masker):
    stream = masker.stream(True)
    stream.resize(80, 24)
    return stream


def test_ordinary_text_is_taken_in_large_slices(masker):
    assert len(CHEAP) / len(list(in_slices(masker.stream(False), CHEAP))) > 25_000


@pytest.mark.parametrize(
    ("flood", "owner", "step", "most"),
    [
        (b" -p " * 600, options, "_place_of", 150),
        (b"%20-p" * 1200, options, "_place_of", 500),
        (b'{"name": "Quorn"}\n' * 600, pairs, "key_before", 200),
        (b"id,name\n" + b"1,Ana Lima\n" + b"2,x\n" * 3000, Cells, "_labels", 800),
        (FULL_SCREEN + b"\x1b[9;9Hx\x1b[19;9Hx" * 60, ScreenText, "_open", 40),
        (b"\x1b[H\x1b[2;4s" + b"abc" * 1500, Grid, "wrap", 200),
    ],
    ids=["options", "escaped", "keys", "rows", "moves", "margins"],
)
def test_a_flood_after_cheap_text_gets_few_steps_in_any_slice(masker, monkeypatch, flood, owner, step, most):
    steps, original = [0], getattr(owner, step)

    def counted(*arguments):
        steps[-1] += 1
        return original(*arguments)

    monkeypatch.setattr(owner, step, counted)
    for _ in in_slices(on_screen(masker) if b"\x1b" in flood else masker.stream(False), CHEAP + flood):
        steps.append(0)
    assert max(steps) <= most < sum(steps) / 2


@pytest.mark.parametrize("screen", [False, True])
def test_slices_mask_what_one_piece_does(masker, screen):
    data = b"\r\n".join(map(plain, CASES))
    if screen:
        data = b"\x1b[?1049h" + data + b"\x1b[5;1H529.982.\x1b[9;1Hx\b\x1b[5;9H247-25 "
    whole, sliced = (on_screen(masker) if screen else masker.stream(False) for _ in range(2))
    expected, outputs = [whole.feed(data), whole.close()], [*in_slices(sliced, data), sliced.close()]
    assert len(outputs) > 2
    assert joined(outputs) == joined(expected)


def joined(outputs):
    return [b"".join(each) for each in zip(*outputs, strict=True)]


TABLE = b"id,last_name,cpf,phone\n" + b"1,Quorn,529.982.247-25,+5511961234499\n" * 900


def test_steps_make_slices_longer_and_change_no_mask(masker):
    plainly, start, count = masker.stream(False), 0, 0
    while start < len(TABLE):
        plainly.feed(TABLE[start : (start := start + plainly.slice_size(TABLE, start))])
        count += 1
    stream = masker.stream(False)
    outputs = list(in_slices(stream, TABLE))
    assert joined([*outputs, stream.close()])[0] == masker.text(TABLE.decode()).encode()
    assert len([shown for shown, _ in outputs if shown]) < count * 0.8
    assert stream.counts == plainly.counts


def test_one_finder_takes_a_slice_in_several_steps(masker):
    data, stream = b'{"password": "hunter22"}\n' * 300, masker.stream(False)
    outputs = list(in_slices(stream, data))
    assert joined([*outputs, stream.close()])[0] == data.replace(b"hunter22", b"*" * 8)
    assert max(shown.count(b"\n") for shown, _ in outputs) > 200


@pytest.mark.parametrize("then", ["release", "close", "feed"])
def test_work_on_a_slice_that_never_comes_changes_nothing(masker, then):
    head = b"id,last_name,cpf,phone\n1,Quorn,529.982.247-25,+5511961234499\n2,Quo"
    stream, other = masker.stream(False), masker.stream(False)
    assert stream.feed(head) == other.feed(head)
    assert stream.slice_size(TABLE, 25, in_steps=True) == 0
    arguments = [b"rn,1,2\n3,Lima,"] if then == "feed" else []
    assert getattr(stream, then)(*arguments) == getattr(other, then)(*arguments)
    assert (stream.close(), stream.counts) == (other.close(), other.counts)


def test_a_finder_that_is_left_out_at_a_line_feed_has_nothing_undecided_there():
    sources = [source for sources in BUILT_IN.values() for source in sources if source.within_lines]
    for case in map(plain, CASES):
        for text in (b"\n%b\n" % case[:end] for end in (len(case) // 3, len(case) * 2 // 3, len(case))):
            for finder in (source.finder() for source in sources):
                assert not finder.advance(text, text + b"\n", (), False)
                assert finder.tail == len(text), text


def test_the_first_lines_of_a_slice_that_proved_too_long_are_not_scanned_again(masker, monkeypatch):
    stream, scans, find_few = masker.stream(False), [], Scanner.find_few
    monkeypatch.setattr(Scanner, "find_few", lambda *arguments: scans.append(1) or find_few(*arguments))
    size = stream.slice_size(data := b"name:\n  - Quorn\npassword: hunter22\n" * 300)
    assert size < 4000
    assert len(scans) == 1
    shown = joined([stream.feed(data[:size]), stream.close(data[size:])])[0]
    assert shown == masker.text(data.decode()).encode() != data


def test_a_whole_text_is_cut_further_where_it_is_costly(masker):
    data = b"ana@example.com,529.982.247-25\n" * 3000
    lists = list(masker.find_in_slices([data]))
    assert [value for found in lists for value in found] == masker.find(data)
    assert max(map(len, lists)) < 1000


def test_a_long_text_is_redacted_across_its_blocks(masker):
    line = "é 529.982.247-25 ana@example.com\n"
    assert masker.redact(line * 9000) == masker.redact(line) * 9000
