"""A stream that knows its terminal's size masks what the screen puts together, and what a margin leaves."""

import random
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import pytest

from bastion.masking import MaskPlan
from bastion.masking.fragments import fill_masks
from benchmarks.masking.screens import screens
from benchmarks.masking.texts import logs
from tests.bastion.masking.samples import WIDEST

WIDTH, HEIGHT = 20, 6
FULL_SCREEN = "\x1b[?1049h\x1b[H"
BORDER = "".join(f"\x1b[{row};11H│" for row in range(1, HEIGHT + 1))
TABLE = """\
 id |   email   |    card
----+-----------+-----------
  1 | ana@examp.| 4111 1111.
    |.le.com    |. 1111 111.
    |           |.1
  2 | nothing h.| at all
    |.ere       |
(2 rows)
"""
RECORD = "─[ RECORD 1 ]────\ncpf │ 529.982.24…\n    │…7-25\n\n"
# What is sent, and the rows that are then on the screen.
DRAWINGS = {
    "vim wraps": ("the first row, 529.99\x1b[2;1H82.247-25,x", ["the first row, *****", "*********,x"]),
    "line numbers": (
        "  1 first row, 529.99\x1b[2;1H    82.247-25,x\r\n  2 y",
        ["  1 first row, *****", "    *********,x", "  2 y"],
    ),
    "a repeated number": (
        "  1 first row, 529.9 \b  1 82.247-25,x",
        ["  1 first row, *****", "  1 *********,x"],
    ),
    "a wrap mark": ("the first row, 529.99\x1b[2;1H↪ 82.247-25,x", ["the first row, *****", "↪ *********,x"]),
    "wrapped at a word": ("to ana.souza@        \x1b[2;1Hexample.com,x", ["to **********", "***********,x"]),
    "the right pane": (
        BORDER + "\x1b[1;12Ha 529.982\x1b[2;12H.247-25 b",
        ["          │a *******", "          │******* b"],
    ),
    "the other pane between": (
        BORDER + "\x1b[Habcdefg 52\x1b[1;12Hright\x1b[2;1H998224725",
        ["abcdefg 52│right", "********* │"],
    ),
    "a border after each row": (
        "ab 5299822\x1b[7m|\x1b[m\r\n4725      \x1b[7m|\x1b[m",
        ["ab *******|", "****      |"],
    ),
    "scrolled back": ("998224725,x\x1b[H\x1bMthe row above it, 52", ["the row above it, **", "998224725,x"]),
    "a page back": (
        "\x1bM998224725,x\r\n\x1b[H\x1bMthe row above it, 52\x1b[6;1H:",
        ["the row above it, **", "*********,x"],
    ),
    "a full row among marked wraps": (
        "a row that is longer \bthan that\r\nto ana@example.co.uk\r\nnext",
        ["a row that is longer", "than that", "to *****************", "next"],
    ),
    "only what changed": (
        "a 529.982.247-25 b\x1b[1;3H390.533.447\x1b[1C05",
        ["a ************** b"],
    ),
    "cut with a mark": ("card 4111 1111 1111\x1b[7m>\x1b[m\r\nx", ["card **** **** ****>", "x"]),
    "cut, bare": ("cpf of ana 529982247\r\nx", ["cpf of ana *********", "x"]),
    "an address that is cut": ("to ana.souza@example\r\n x", ["to *****************", " x"]),
    "scrolled sideways": ("9.982.247-25,x", ["************,x"]),
    "a full row that ends its line": ("a row of 52998224725\r\n52998224725", ["a row of ***********", "*" * 11]),
}
LINES = {
    "readline": ("$ grep -rni 529.982. \r247-25 f\r\n", ["$ grep -rni ********", "****** f"]),
    "fold": ("folded, and 4111 111\r\n1 1111 1111,x\r\n", ["folded, and **** ***", "* **** ****,x"]),
    "ps": ("mail ana.souza@examp\r\n$ ", ["mail ***************", "$"]),
    "a title in the middle": ("529.98\x1b]0;title\x072.247-25\r\n", ["*" * 14]),
}
PIECES = [
    *(sent.encode() for sent, _ in [*DRAWINGS.values(), *LINES.values()]),
    *(text.encode() for text in (FULL_SCREEN, BORDER, TABLE, RECORD, "é", "用户", "…", "│", "x" * 20, "ab " * 200)),
    *b"529.982 .247-25 52998224725 4111 ana@ example.com > . | \xe4 \x1b[ \x1b]0; \x07 \t \b \r \n \x1bM \x1b7".split(
        b" "
    ),
    *(b"\x1b[" + rest for rest in b"H 2;1H 3;12H 6;20H A 2C K 1K J 2J 3X P @ L M S 2;5r 3;9s 7m m 4b ?25h".split()),
    *(b" ", b"\r\n", b"\r\n" * 14, b"\b \b", b"\x1b[?1049l", b"  1 ", b"x" * 20 + b"\r\n"),
]


def sized(masker, width=WIDTH):
    stream = masker.stream(True)
    stream.resize(width, HEIGHT)
    return stream


def through(stream, chunks):
    shown, stored = zip(*[*map(stream.feed, chunks), stream.close()], strict=True)
    return b"".join(shown), b"".join(stored), stream.counts


def rows(data, width=WIDTH):
    return [row.rstrip() for row in screens([data], width, HEIGHT)[0]]


@pytest.mark.parametrize("name", [*DRAWINGS, *LINES])
def test_what_the_screen_shows(masker, name):
    sent, expected = (DRAWINGS | LINES)[name]
    data = (FULL_SCREEN * (name in DRAWINGS) + sent).encode()
    shown, stored, _ = through(sized(masker), [bytes([byte]) for byte in data])
    assert shown == stored == through(sized(masker), [data])[0]
    assert rows(shown)[: len(expected)] == expected


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_cuts_change_nothing_and_the_size_only_adds_masks(masker, run, seed):
    dice = random.Random(seed)
    for _ in range(80):
        data = b"".join(dice.choices(PIECES, k=dice.randint(1, 25)))
        edges = [0, *sorted(dice.choices(range(len(data)), k=dice.choice([3, 60]))), len(data)]
        whole = through(sized(masker), [data])
        assert through(sized(masker), [data[start:end] for start, end in pairwise(edges)]) == whole, data
        assert whole[1].count(b"*") >= run([data])[1].count(b"*")


@pytest.mark.parametrize("terminal", [False, True])
def test_wrapped_cells_need_no_size(run, terminal):
    data = (TABLE + RECORD).encode()
    shown, _, counts = run([bytes([byte]) for byte in data], terminal)
    assert shown == run([data], terminal)[0]
    expected = TABLE + RECORD
    for piece in ("ana@examp", "le.com", "4111 1111", " 1111 111", "529.982.24", "7-25"):
        expected = expected.replace(piece, "*" * len(piece), 1)
    assert shown.decode() == expected.replace("|.1\n", "|.*\n")
    assert counts == {"email": 1, "card": 1, "cpf": 1}


def test_a_value_that_both_readings_find_is_counted_once(masker):
    assert through(sized(masker), [(FULL_SCREEN + "529.982.247-25\r\n").encode()])[2] == {"cpf": 1}


def test_a_new_size_moves_the_margin(masker):
    stream = sized(masker, 80)
    stream.feed(FULL_SCREEN.encode())
    stream.resize(WIDTH, HEIGHT)
    assert through(stream, [b"the first row, 529.9\r\n82.247-25"])[0] == b"the first row, *****\r\n*********"


def test_the_half_above_a_pagers_prompt_is_masked(masker):
    stream = sized(masker)
    shown = stream.feed((FULL_SCREEN + "a, 4111 1111 1111 11 \b:\x1b[K").encode())[0] + stream.release()
    assert rows(shown)[:2] == ["a, **** **** **** **", ":"]


def test_only_the_kinds_that_are_asked_for_are_masked_at_a_margin(engine):
    data = (FULL_SCREEN + "to ana.souza@example\r\n x").encode()
    assert through(sized(engine.masker(MaskPlan(frozenset({"cpf"})))), [data])[0] == data
    shown, stored, _ = through(sized(engine.masker(replace(WIDEST, reveal=frozenset({"email"})))), [data])
    assert shown == data
    assert b"souza" not in stored


@pytest.mark.parametrize(
    "output", ["ana@web-1:~$ ", "shop=# ", "line 123\r\n", FULL_SCREEN + "$ ", "\x1b[6;9H12,1\x1b[2;3H", "a. \r\n"]
)
def test_prompts_and_finished_lines_are_not_held(masker, output):
    assert sized(masker).feed(output.encode()) == (output.encode(),) * 2


@pytest.mark.parametrize(
    ("start", "echo"),
    [
        ("$ ", lambda text: text[-1]),
        ("$ ", lambda text: f"\r$ {text}\x1b[K"),
        (FULL_SCREEN, lambda text: f"\x1b[1;{len(text)}H{text[-1]}\x1b[6;9H1,{len(text)}\x1b[H\x1b[?25h"),
    ],
    ids=["echo", "repaint", "editor"],
)
def test_typing_shows_at_once_and_most_of_it_is_not_stored(masker, start, echo):
    stream, value = sized(masker), "529.982.247-2"
    stored = stream.feed(start.encode())[1]
    for size, key in enumerate(value, 1):
        stream.typed(key.encode())
        shown, kept = stream.feed(echo(value[:size]).encode())
        assert shown == echo(value[:size]).encode()
        stored += kept
    stored += stream.close(echo(value + "5").encode())[1]
    replay = screens([bytes([byte]) for byte in stored], WIDTH, HEIGHT)
    assert not any("982.2" in screen[0] for screen in replay)


def test_the_key_that_completes_a_value_in_an_editor_is_shown(masker):
    stream, echo = sized(masker), b"\x1b[1;14H5\x1b[6;9H1,15\x1b[1;15H"
    stream.feed((FULL_SCREEN + "529.982.247-2\x1b[6;9H1,14\x1b[H").encode())
    stream.typed(b"5")
    assert stream.feed(echo) == (echo, echo.replace(b"H5", b"H*"))


def test_a_transcript_has_no_number_with_only_its_corrected_digit_masked():
    assert fill_masks("grep 529.982.2*7-25 f; 4111 11** 1111 1111") == f"grep {'*' * 14} f; {'*' * 19}"
    for text in ("echo 1000000*100000", "ls 2026-*", "529.982.247-26 *"):
        assert fill_masks(text) == text


@pytest.mark.parametrize("start", ["", FULL_SCREEN], ids=["lines", "full screen"])
def test_logs_that_the_terminal_wraps_are_left_alone(masker, start):
    data = start.encode() + logs(200).replace(b"\n", b"\r\n")
    assert through(sized(masker, 80), [data])[0] == data


@pytest.mark.sample(8)
@pytest.mark.parametrize("start", ["", FULL_SCREEN, TABLE[:58]], ids=["lines", "full screen", "table"])
@pytest.mark.parametrize("flood", [b"a", b"1", b" ", b"1\r", b"\x1b[Ha", b"x" * 20 + b"\r\n", b" a.| b.\n", b"a\x1b[m"])
def test_floods_are_not_kept(masker, start, flood):
    chunk, kept = flood * (256 // len(flood)), []
    for stream in (masker.stream(True), sized(masker)):
        held = len(start) - len(stream.feed(start.encode())[1])
        tracemalloc.start()
        try:
            for _ in range(24 if b"H" in flood else 96):
                held += len(chunk) - len(stream.feed(chunk)[1])
            kept.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
        assert held < 18_000
    assert kept[1] - kept[0] < 700_000
