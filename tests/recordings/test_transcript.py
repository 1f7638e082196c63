import random
import unicodedata
from itertools import repeat

import pyte
import pytest

from recordings.cast import BadCast, CastEvent, CastHeader
from recordings.commands import EnteredCommand
from recordings.emulator import FULL_SCREEN
from recordings.screen import Screen
from recordings.transcript import CUT, GAP, Transcript, TranscriptLimits, transcribe

HEADER = CastHeader(10, 4, 0)


def of(*parts, header=HEADER, terminal=True, **options):
    events = [CastEvent(at, "o", part) if isinstance(part, str) else part for at, part in enumerate(parts)]
    return transcribe(header, events, terminal=terminal, **options)


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("1\r\n2\r\n3\r\n4\r\n5\r\n6", "1\n2\n3\n4\n5\n6\n"),
        ("a\r\n\x1b[H\x1b[2J\x1b[3Jb\x1b[H\x1b[Jc\x1bcd", "a\nb\nc\nd\n"),
        ("wrapped a " * 9 + "z", "wrapped a " * 9 + "z\n"),
        ("0123456789\r\nnext", "0123456789\nnext\n"),
        ("a漢字漢字漢字e\u0301\u200bz", "a漢字漢字漢字e\u0301\u200bz\n"),
        ("e" + "\u0301" * 99, "e" + "\u0301" * 7 + "\n"),
        ("\x1b[?4m\x1bPzz\x1b\\\x1b[0%m\x1b[4:3m\x1b[1;2;3Ahello", "hello\n"),
        ("typo\b\b\x1b[Kx\x1b[2b", "tyxxx\n"),
        ("ac\b\x1b[4hb", "abc\n"),
        ("\x1b[?7l0123456789abc", "012345678c\n"),
        ("a\r\nb\x1b[2S\x1b[Hc", "a\nb\nc\n"),
        ("gone\x1b[Mb", "b\n"),
        ("a\x1b7bb\x1b8c\x1b8d", "adb\n"),
        ("ab" + " " * 10 + "\r\x1b[Knext", "ab\nnext\n"),
        ("a\r\n\x1b[?1049hstill open", "a\nstill open\n"),
        *[(f"a\r\n\x1b[?{n}hvim\x1b[?{n}lb", f"a\n{FULL_SCREEN}\nb\n") for n in (47, 1047, 1049)],
    ],
)
def test_text(output, text):
    assert of(output) == of(*output) == Transcript(text, (), 0)


def test_resizing_loses_nothing():
    parts = ["123456789\r\nb\r\nc\r\nd", CastEvent(1, "r", "4x2"), CastEvent(1, "r", "bad"), "\r\nabcdef\rX"]
    assert of(*parts).text == "123456789\nb\nc\nd\nabcdXf\n"


@pytest.mark.parametrize("size", [0, -1, 65535])
def test_hostile_sizes_and_counts(size):
    counts = "".join(f"\x1b[999999999{final}" for final in "@LMPSTXb")
    parts = ["漢", counts, "\x1b[99999;99999Ha", CastEvent(0, "r", f"{size}x{size}"), "\x1b[99999;99999Hend"]
    transcript = of(*parts, header=CastHeader(size, size, 0))
    assert transcript.gaps == 0
    assert transcript.text.endswith("end\n")
    assert len(transcript.text) < 3000
    assert transcript.text.count("\n") < 700


def test_an_emulator_error_leaves_one_gap(monkeypatch):
    monkeypatch.setattr(pyte.Screen, "cursor_up", lambda *_: 1 / 0)
    assert of("before\x1b[A\x1b[Aafter") == Transcript(f"before\n{GAP}\nafter\n", (), 1)


@pytest.mark.parametrize("terminal", [True, False])
def test_markers_and_damage(terminal):
    def events():
        yield from [CastEvent(0, "o", "a"), CastEvent(0, "m", "note\x1b"), CastEvent(0, "o", "b" * 600)]
        raise BadCast("line 5")

    expected = Transcript(f"a\n[note\\x1b]\n{'b' * 600}\n{GAP}\n", (), 1)
    assert transcribe(HEADER, events(), terminal=terminal) == expected


@pytest.mark.parametrize(
    ("terminal", "output", "limits"),
    [
        (True, ["line\r\n"], TranscriptLimits(characters=100, cpu_seconds=1e9)),
        (False, ["line\r\n"], TranscriptLimits(characters=100, cpu_seconds=1e9)),
        (True, ["\x1b[?47hline\r\n"], TranscriptLimits(characters=100, cpu_seconds=1e9)),
        (True, ["\x1b[H"], TranscriptLimits(cpu_seconds=0)),
        (True, ["\r\x1b[K\x1b[?2004h$ a\x1b[?2004l"], TranscriptLimits(commands=5, cpu_seconds=1e9, characters=10**15)),
    ],
)
def test_an_endless_recording_ends_with_a_mark(terminal, output, limits):
    events = (CastEvent(0, "o", part) for parts in repeat(output) for part in parts)
    transcript = transcribe(HEADER, events, terminal=terminal, limits=limits)
    assert (transcript.text.splitlines()[-1], transcript.gaps) == (CUT, 1)


def test_plain_lines_are_not_emulated(monkeypatch):
    drawn, draw = [], Screen.draw
    monkeypatch.setattr(Screen, "draw", lambda self, text: drawn.append(text) or draw(self, text))
    output = "".join(f"line {number}\r\n" for number in range(20_000))
    transcript = of(*[CastEvent(0, "o", output[at : at + 4095]) for at in range(0, len(output), 4095)])
    assert transcript.text == output.replace("\r", "")
    assert len(drawn) < 50


@pytest.mark.slow
def test_random_output_is_the_same_by_both_paths_and_has_no_controls():
    chance = random.Random(2)
    parts = ["a\r\n" * 12, "a long line, 漢字 \r\n" * 12, "\r\n" * 9, "x", "0123456789", "漢", "\u202e"]
    parts += [*"\r\n\b\v\x0e\x00\x85", "\x1b[2;3r", "\x1b[?7l", "\x1b[?47h", "\x1b[?47l", "\x1b7", "\x1b8"]
    parts += [f"\x1b[{count}{final}" for final in "@ABCDHJKLMPSTXbdrm" for count in ("", 2)]
    for _ in range(300):
        output = "".join(chance.choices(parts, [8] * 3 + [1] * (len(parts) - 3), k=15))
        transcript = of(output)
        assert transcript == of(*output), output
        assert transcript.gaps == 0
        for text in (transcript.text, of(output, terminal=False).text):
            assert {char for char in text if unicodedata.category(char)[0] == "C"} <= {"\n"}


def test_without_a_terminal():
    header = CastHeader(10, 4, 0, command="echo a\necho \x1b")
    transcript = of("$ ", "a\tb\r", "\n\x1b[1mc\x07\b\rd", header=header, terminal=False)
    assert transcript == Transcript("$ a\tb\nc\nd", (EnteredCommand(0, "echo a\necho \\x1b"),), 0)


def test_commands_have_their_time_and_output_is_not_a_command():
    transcript = of("$ ", "cat f", "\r\n# comment\r\n$ other\r\n" + "a\r\n" * 300 + "$ ", "id\r\n")
    assert transcript.commands == (EnteredCommand(2, "cat f"), EnteredCommand(3, "id"))


def test_a_pause_after_bulk_output_does_not_move_a_command():
    transcript = of("$ ", CastEvent(5, "o", "cat f\r\n" + "line\r\n" * 200), CastEvent(69, "o", "$ "))
    assert transcript.commands == (EnteredCommand(5, "cat f"),)


def test_a_command_is_listed_once_if_output_rests_after_its_editor_has_stopped():
    assert of("$ \x1b[?2004h", "id\x1b[?2004l", "\r\r\n").commands == (EnteredCommand(1, "id"),)


def test_a_script_of_more_lines_than_are_listed_is_whole_in_the_text():
    transcript = of(
        CastEvent(1, "i", "a\n\n\tb\x1b\r\nc\n"), "done", terminal=False, limits=TranscriptLimits(commands=2)
    )
    assert transcript == Transcript(
        "> a\n> \n>  b\\x1b\n> c\ndone", (EnteredCommand(1, "a"), EnteredCommand(1, "b\\x1b")), 0
    )


def test_typing_a_comment_in_an_editor_is_not_a_command():
    assert of("\x1b[?1049h\x1b[?2004h", "# ", "note\r\n", "\x1b[?2004l\x1b[?1049l").commands == ()


def test_a_redraw_does_not_lose_the_prompt():
    assert of("\x1b[?1049h$ ", "\x1b[H$ \r\n\r\n\x1b[1;3Hid\r\n").commands == (EnteredCommand(1, "id"),)


def test_the_stored_form():
    stored = b'{"version":1,"text":"a\\n","commands":[{"time":1.5,"text":"ls"}],"gaps":2}'
    transcript = Transcript("a\n", (EnteredCommand(1.5, "ls"),), 2)
    assert (transcript.to_json(), Transcript.from_json(stored)) == (stored, transcript)
    for bad in (b"", b"[]", stored.replace(b":1,", b":2,"), stored.replace(b"time", b"when")):
        with pytest.raises(ValueError):
            Transcript.from_json(bad)
