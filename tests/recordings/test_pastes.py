"""A paste that zsh shows only the end of. The output has the form that zsh 5.9 gives it."""

from recordings.cast import CastEvent, CastHeader
from recordings.pastes import UNSHOWN, TallPasteTracker
from recordings.transcript import transcribe

LINES = [f"touch f{number}" for number in range(9)]
PASTE = ("\x1b[200~" + "\r".join(LINES) + "\x1b[201~").encode()
SHOWN = ">....     \r\n" + "\x1b[K\r\r\n".join(f"\x1b[7m{line}\x1b[27m" for line in LINES[-3:])


def test_the_lines_that_were_left_out_are_listed():
    paste = TallPasteTracker()
    paste.typed(PASTE[:20])
    paste.typed(PASTE[20:])
    [text] = filter(None, (paste.unshown(bytes([byte])) for byte in SHOWN.encode()))
    parts = [("o", "hi\r\n$ \x1b[?2004h"), ("m", UNSHOWN + text), ("o", SHOWN), ("o", "x\x1b[?2004l\r\r\n")]
    made = transcribe(CastHeader(20, 5, 0), [CastEvent(0, *part) for part in parts], terminal=True)
    assert [command.text for command in made.commands] == [*LINES[:-1], "touch f8x"]
    assert made.text.startswith("hi\ntouch f0\n") and all(line in made.text for line in LINES)


def test_a_paste_that_is_not_echoed_is_not_kept():
    paste = TallPasteTracker()
    paste.typed(PASTE)
    assert paste.unshown(b"key: >.... ****") is None
    paste.typed(b"\r")
    assert paste.unshown(SHOWN.encode()) is None
