"""A live terminal, shown in a window of another size."""

import io
import json
import random

import pyte

from recordings.live import LiveReader, TerminalSize
from recordings.mirror import TerminalMirror
from recordings.sanitise import Sanitiser


def window(text, columns, lines):
    screen = pyte.HistoryScreen(columns, lines, history=1000)
    pyte.Stream(screen).feed(text)
    return screen


def rows(screen):
    return "\n".join(row.rstrip() for row in screen.display).rstrip().splitlines()


def test_output_is_passed_on_as_it_is_while_the_sizes_may_agree():
    for columns in (None, 80):
        assert (
            TerminalMirror(columns).show([TerminalSize(80, 24), "a\x1b[1mb", TerminalSize(80, 24), "c"]) == "a\x1b[1mbc"
        )


def test_a_narrow_window_crops_and_keeps_colours_and_the_cursor():
    drawn = "\x1b[31;7m" + "x" * 30 + "\x1b[0m\r\n\x1b(0qq\x1b(B 漢\r\nend\x1b[2;2H"
    screen = window(TerminalMirror(10).show([TerminalSize(40, 5), drawn]), 10, 8)
    assert rows(screen) == ["x" * 10, "── 漢", "end"]
    assert (screen.buffer[0][0].fg, screen.buffer[0][0].reverse, screen.buffer[2][0].fg) == ("red", True, "default")
    assert (screen.cursor.x, screen.cursor.y) == (1, 1)


def test_the_shell_comes_back_after_a_full_screen_program():
    mirror = TerminalMirror(None)
    text = mirror.show([TerminalSize(20, 5), "$ vi\r\n\x1b[?1049h\x1b[Heditor", TerminalSize(30, 6)])
    assert rows(window(text, 40, 10)) == ["editor"]
    assert rows(window(text + mirror.show(["\x1b[?1049l$"]), 40, 10)) == ["$ vi", "$"]


def test_lines_that_scroll_past_between_two_looks_reach_the_scrollback():
    screen = window(TerminalMirror(30).show([TerminalSize(20, 4), "\r\n".join(map(str, range(40)))]), 30, 10)
    kept = ["".join(row[x].data for x in range(30)).rstrip() for row in screen.history.top]
    assert kept + rows(screen) == list(map(str, range(40)))


def test_any_output_is_drawn_and_the_result_is_harmless():
    rng = random.Random(14)
    parts = [
        "abc",
        "漢",
        "\u0301",
        "\r\n",
        "\b",
        "\t",
        "\x1b7",
        "\x1b8",
        "\x1bM",
        "\x1b[?1049h",
        "\x1b[?1049l",
        "\x1b[?6h",
    ]
    parts += [f"\x1b[{n}{final}" for final in "@ABCDEFGHIJKLMPSTXZ`abdefrmh" for n in ("", "4", "999", "3;2", "38;5")]
    for _ in range(60):
        mirror = TerminalMirror(7)
        for _ in range(4):
            size = TerminalSize(rng.randint(8, 30), rng.randint(1, 9))
            text = mirror.show([size, Sanitiser().feed("".join(rng.choices(parts, k=40)))])
            assert Sanitiser().feed(text) == text


def test_a_viewer_who_skips_ahead_still_learns_the_size():
    header = {"version": 2, "width": 80, "height": 24, "env": {"TERM": "xterm"}}
    events = [header, [0, "r", "99999x40"], *[[0, "o", "x" * 100_000]] * 5]
    follower = LiveReader(io.BytesIO("".join(json.dumps(each) + "\n" for each in events).encode()), "1.cast")
    assert follower.read()[:2] == [TerminalSize(1000, 40), "\r\n[skipping ahead]\r\n"]


def test_output_that_is_too_slow_to_draw_is_skipped_up_to_its_end(monkeypatch):
    monkeypatch.setattr("recordings.mirror._MOST_SECONDS", -1)
    text = TerminalMirror(30).show([TerminalSize(20, 4), "early\r\n" + "line\r\n" * 1000 + "$ last"])
    assert "early" not in text and "[skipping ahead]" in text and rows(window(text, 30, 10))[-1] == "$ last"
