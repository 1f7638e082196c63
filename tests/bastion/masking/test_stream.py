import random
import re
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wcwidth import wcswidth

from bastion.masking import KINDS, MaskPlan
from bastion.masking.scanner import Scanner
from tests.bastion.masking.samples import BEGIN, CASES, FRAGMENTS, WIDEST, plain

CPF = b"529.982.247-25"
VALUES = ["529.982.247-25", "52998224725", "4111 1111 1111 1111", "ana@example.com", "用户é@例子.中国"]
COLOURS = [
    b"\x1b[0m",
    b"\x1b[01;31m\x1b[K",
    b"\x1b[38:2::1:2:3m",
    b"\x1b(B\x1b[m",
    b"\x1b[m\x0f",
    b"\x1b[?25l",
]
# What tmux sends between two reads of a pane, to scroll by several lines and by one.
PARK = b"\x1b[K\x1b[1;24r\x1b[23;12H"
DETOURS = [PARK + b"\x1b[1;23r" + scroll + b"\x1b[21;12H" for scroll in (b"\x1b[1;1H\x1b[2S", b"\x1b[23;1H\n")]
DETOURS.append(b"\x1b[1;23r\x1b[23;1H\n\x1b[22;7H")
PIECES = [
    *(PARK, *DETOURS, b"\x1b[1;23r", b"\n"),
    *(value.encode() for value in VALUES),
    *COLOURS,
    *b"529 982 .247 -25 4111 1111 - . .0 0 @ a b' .com .service cpf \\n \xff \xe4 \xb8 \x1b \x1b[".split(),
    *(b" ", b"\r\n", b"\b", b"\b \b", b"\x1b[C", b"\x1b[2;3H", b"\x1b]0;", b"\x07", b"\x1b\\"),
    *(b"x" * 120, b"a." * 100, "é".encode() * 70, b"\x1b[m" * 50, b"\b" * 130, b"word " * 40),
]
pieces = st.one_of(st.sampled_from(PIECES), st.sampled_from(FRAGMENTS), st.sampled_from([*map(plain, CASES)]))
streams = st.lists(pieces, max_size=12).map(b"".join)
quick = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def bytewise(data):
    return [bytes([byte]) for byte in data]


@pytest.mark.slow
@settings(quick, max_examples=150)
@given(
    streams,
    st.lists(st.floats(0, 1), max_size=6),
    st.booleans(),
    st.frozensets(st.sampled_from(sorted(WIDEST.kinds)), max_size=2),
    st.frozensets(st.sampled_from(sorted(WIDEST.kinds)), max_size=2),
)
def test_cuts_change_nothing(engine, run, data, cuts, terminal, reveal, partial):
    masker = engine.masker(replace(WIDEST, reveal=reveal, styles=frozenset((kind, "partial") for kind in partial)))
    edges = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    whole = run([data], terminal, masker)
    assert run([data[start:end] for start, end in pairwise(edges)], terminal, masker) == whole
    assert run(bytewise(data), terminal, masker) == whole
    assert whole[1] == run([data], terminal)[1]


@quick
@given(streams, st.integers(0, 999))
def test_hurrying_changes_nothing_in_storage_and_loses_no_byte(masker, run, data, seed):
    generator = random.Random(seed)
    stream = masker.stream(True)
    shown = stored = b""
    rest = data
    while rest:
        size = generator.randint(1, 40)
        chunk, rest = rest[:size], rest[size:]
        if generator.random() < 0.3:
            stream.typed(chunk)
        outputs = stream.feed(chunk)
        shown += outputs[0] + (stream.release() if generator.random() < 0.5 else b"")
        stored += outputs[1]
    outputs = stream.close()
    shown += outputs[0]
    assert stored + outputs[1] == run([data])[1]
    if data.isascii():
        assert all(new in (old, ord("*")) for old, new in zip(data, shown, strict=True))


@quick
@given(
    st.sampled_from(VALUES),
    st.lists(st.sampled_from([b"", *COLOURS]), min_size=19, max_size=19),
    st.booleans(),
)
def test_colours_and_width_survive(run, value, colours, terminal):
    pairs = list(zip(value, colours, strict=False))
    data = b"".join(character.encode() + colour for character, colour in pairs)
    expected = b"".join(b"*" * (wcswidth(character) if terminal else 1) + colour for character, colour in pairs)
    assert run([data], terminal)[:2] == (expected, expected)


@pytest.mark.parametrize(
    "form",
    [
        b"\x1b]0;%b\x07",
        b"\x1b]8;;https://example.com/%b\x1b\\link\x1b]8;;\x1b\\",
        b"\x1b]0;never ends %b",
        b"\x1bk%b\x1b\\",
        b"\x1b[%b\n",
        b"\x1b[%b;1m",
        b"\x1b%b",
        b"9\x1b[2;1H%b\x1b[3;1H9",
        b"%b\b\b\b   ",
    ],
)
def test_escapes_hide_nothing(run, form):
    expected = form % (b"*" * 11)
    assert run(bytewise(form % b"52998224725"))[:2] == (expected, expected)


def test_rubbing_out_reaches_no_further_back_in_one_chunk_than_in_many(run):
    data = b"529.982,\b.247-25\n"
    assert run([data]) == run(bytewise(data))
    assert run([data])[1] == b"529.982,\b*******\n"


@pytest.mark.parametrize("detour", [PARK, *DETOURS])
def test_a_line_goes_on_when_the_cursor_comes_back_to_it(run, detour):
    assert run(bytewise(b"529.98" + detour + b"2.247-25"))[0] == b"*" * 6 + detour + b"*" * 8


@pytest.mark.parametrize(
    "move",
    [
        PARK + b"\x1b[2;5H",
        PARK + b"\n\x1b[2;12H",
        b"\x1b[1;24r\x1b[2;1H",
        b"\x1b[1;23r\x1b[23;1H\n\x1b[1;24r\x1b[23;5H",
    ],
)
def test_a_line_ends_when_the_cursor_goes_elsewhere(run, move):
    assert run(bytewise(b"52998224725" + move + b"9"))[0] == b"*" * 11 + move + b"9"


def test_a_step_to_the_right_is_a_space(run):
    assert run([b"\x1b[C".join([b"4111", b"1111", b"1111", b"1111"])])[0] == b"\x1b[C".join([b"****"] * 4)


@pytest.mark.parametrize(
    "output",
    [
        b"ana@web-1:~$ ",
        b"Password:",
        b"Your passport number: ",
        b">>> ",
        b"shop=# ",
        b"line 123\r\n",
        b"$ \x1b[0m",
        "❯".encode(),
        b"a\r",
    ],
)
def test_prompts_and_finished_lines_are_not_held(masker, output):
    stream = masker.stream(True)
    assert stream.feed(output) == (output, output)
    assert not stream.is_buffering


def test_revealed_kinds_are_neither_masked_nor_held_for_the_user(engine):
    stream = engine.masker(MaskPlan(KINDS, reveal=frozenset({"email"}))).stream(False)
    assert stream.feed(b"to ana@example.com") == (b"to ana@example.com", b"to ")
    assert not stream.altered
    assert stream.feed(b" " + CPF + b"\n") == (b" **************\n", b"*************** **************\n")
    assert stream.altered
    assert stream.counts == {"email": 1, "cpf": 1}


def test_release_masks_a_value_that_is_complete(masker):
    stream = masker.stream(True)
    assert stream.feed(b"> " + CPF) == (b"> ", b"> ")
    assert stream.is_buffering
    assert stream.release() == b"*" * 14
    assert not stream.is_buffering
    assert stream.release() == b""
    assert stream.feed(b"\n") == (b"\n", b"*" * 14 + b"\n")
    assert (stream.slips, stream.counts) == (0, {"cpf": 1})


def test_the_rest_of_a_released_value_is_masked_and_counted_once(masker):
    stream = masker.stream(True)
    stream.feed(b"ana@exam")
    assert stream.release() == b"ana@exam"
    assert stream.feed(b"ple.com") == (b"", b"")
    assert stream.release() == b"*******"
    assert stream.feed(b".br\n") == (b"***\n", b"*" * 18 + b"\n")
    assert stream.slips == 1


@pytest.mark.parametrize(("head", "rest"), [(b"\x1b[3", b"1m "), (b"\xc3", b"\xa9 "), (b"\b ", b"\b ")])
def test_half_a_token_is_released_and_not_repeated(masker, head, rest):
    stream = masker.stream(True)
    assert stream.feed(head)[0] == b""
    assert stream.release() == head
    assert stream.feed(rest) == (rest, head + rest)


def test_binary_passes_byte_for_byte(run):
    data = random.Random(4).randbytes(200_000)
    assert run([data[:70_001], data[70_001:]]) == (data, data, {})


@pytest.mark.sample(5)
@pytest.mark.parametrize(
    ("head", "flood"),
    [
        *((b"", unit) for unit in (b"a", b"1", b"4111 ", b"a@", b"\xe4", "é".encode(), CPF + b" ")),
        *((b"a@", b"b."), (b"\x1b[", b"1;"), (b"\x1b]0;", b"a"), (b"a", b"\x1b[m"), (b"a", b"\b")),
        *((b"", unit) for unit in (b"+1", b"(11) ", b"cep ", b"DE89 ", b"-eyJ", b"://a:", b"name=", b'"', b"Blue ")),
        *((head, b"Ab1") for head in (b'"name": "', b'"name": [', BEGIN.encode(), b"id,cep\n")),
        *((b"a", unit) for unit in (b"%20", b"%", b"%25", b"\\", b"&amp;", b"=a+", "\u200b".encode(), b"%20\n")),
        (b"a" + PARK + b"\x1b[1;23r", b"\n"),
        (b"a", b"b" + b"\x1b[m" * 20 + b"\b"),
    ],
)
def test_floods_are_not_kept(masker, head, flood):
    chunk = flood * (2048 // len(flood))
    stream = masker.stream(True)
    held = len(head) - len(stream.feed(head)[1])
    tracemalloc.start()
    try:
        for _ in range(24):
            stream.typed(chunk * 8)
            held += len(chunk) - len(stream.feed(chunk)[1])
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()
    assert held < 4096


def test_a_flood_of_backspaces_is_not_scanned_one_by_one(masker, monkeypatch):
    scans = []
    monkeypatch.setattr(Scanner, "find", lambda *_: scans.append(1) or {})
    masker.stream(True).feed(b"\b" * 32768)
    assert len(scans) < 3000


def test_an_endless_name_is_masked_at_its_end(run):
    assert re.fullmatch(rb"a+\*{140}", run([b"a" * 999, b"@example.com"])[0])


def test_a_failure_stops_the_stream_for_good(masker, monkeypatch):
    stream = masker.stream(True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Scanner, "find", lambda *_: 1 / 0)
        stream.feed(CPF + b"\n")
    for step in (stream.release, stream.close, lambda: stream.feed(b"\n")):
        with pytest.raises(RuntimeError, match="masking failed"):
            step()
