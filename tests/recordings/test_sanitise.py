import random
import re
import tracemalloc

import pytest

from recordings.sanitise import Sanitiser, printable

DRAWING = [
    *["é漢\t\b\r\n", "\x1b[1;38;2;1;2;3m", "\x1b[4:3m", "\x1b[3;4H", "\x1b[;4H", "\x1b[2J", "\x1b[K"],
    *["\x1b[1;9r", "\x1b[?1049h", "\x1b[?25l", "\x1b[4h", "\x1b[2 q", "\x1b7", "\x1b(0", "\x1bM"],
]
ACTING = [
    *["\x1b]52;c;aGk=\x07", "\x1b]0;title\x1b\\", "\x1bP$qm\x1b\\", "\x1b_Gx\x1b\\", "\x1b^x\x1b\\"],
    *["\x1bXx\x1b\\", "\x1bktitle\x1b\\", "\x9d0;x\x9c", "\x90x\x9c", "\x9b6n", "\x9a", "\x05", "\x07"],
    *["\x1bZ", "\x1b[c", "\x1b[>c", "\x1b[6n", "\x1b[21t", "\x1b[8;1;1t", "\x1b[5i", "\x1b[x", "\x1b[>q"],
    *["\x1b[?1000h", "\x1b[?1004h", "\x1b[?2004h", "\x1b[?1h", "\x1b[?3h", "\x1b[2h", "\x1b[12l", "\x1b="],
    *["\x1b[>1u", "\x1b[?u", "\x1b[>4;2m", "\x1b[?4m", "\x1b[?1;1S", "\x1b[?25$p", "\x1b[1;1;1;1;1T"],
    *["\x1b[3J", "\x1b[03J", "\x1b G", "\x1b%@", "\u202e", "\x7f", "\x1b[" + "1;" * 200 + "m"],
]
SAFE = re.compile(
    r"(?:[^\x00-\x07\x10-\x1f\x7f-\x9f\u202e]|\x1b[78DEM]|\x1b[()][B0]|\x1b\[[0-9;:]*m|\x1b\[4[hl]"
    r"|\x1b\[[0-9;]*[@A-MPSTXZ`abdefrsu]|\x1b\[\d? q|\x1b\[\?(?:(?:5|6|7|12|25|47|104[789]);?)+[hl])*+"
)


def filtered(chunks):
    harmless = Sanitiser()
    return "".join(harmless.feed(chunk) for chunk in chunks)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        *[(sequence, sequence) for sequence in DRAWING],
        *[(sequence, "") for sequence in ACTING],
        ("\x1b[?1000;25;1004h", "\x1b[?25h"),
        ("\x1b[999999999b", "\x1b[1000b"),
        ("\x9b1m", "\x1b[1m"),
        ("\x1b\x05[6n", "[6n"),
        ("\x1b]0;unfinished\n", "\n"),
        ("\x1bc", "\x1b[0m\x1b[r\x1b(B\x1b[H\x1b[2J"),
    ],
)
def test_whole_and_character_by_character(given, shown):
    assert filtered([f"<{given}>"]) == filtered(f"<{given}>") == f"<{shown}>"


@pytest.mark.parametrize(("start", "filler"), [("\x1b]", "x"), ("\x1b[", "1"), ("\x1b", " ")])
def test_an_endless_sequence_shows_nothing_and_takes_no_memory(start, filler):
    tracemalloc.start()
    try:
        assert filtered([start, *[filler * 10_000] * 200]) == ""
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


def test_any_mixture_cut_anywhere_only_draws():
    chance = random.Random(1)
    parts = DRAWING + ACTING + list("\x1b\x1b[]?;0123456789hlmnct \\\n")
    for _ in range(3000):
        text = "".join(part[: chance.choice([1, 2, 4, 999, 999])] for part in chance.choices(parts, k=20))
        cuts = sorted(chance.choices(range(len(text)), k=8))
        harmless = Sanitiser()
        shown = [harmless.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert all(SAFE.fullmatch(part) for part in shown), text
        assert "".join(shown) == filtered([text]) == filtered(shown), text


def test_plain():
    assert printable("é 漢\n\x1b\x9b\u202e\u200b\udcff") == r"é 漢\n\x1b\x9b\u202e\u200b\udcff"
