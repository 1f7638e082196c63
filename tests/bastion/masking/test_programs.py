"""Real programs draw a file on a terminal. Masked, the screen is the same but for the values."""

import os

import pexpect
import pyte
import pytest

from benchmarks.masking import screens

VALUES = ["529.982.247-25", "52998224725", "4111 1111 1111 1111", "joão11@example.com"]
TEXT = "".join(f"row | {value} | end\n" for value in VALUES) + "last 11 line\n"
TMUX = "tmux -u -S socket -f /dev/null new-session 'grep --color=always 11 -C9 data; read x'"


class Screen(pyte.Screen):
    # pyte raises on the private forms of these, which vim and tmux send.
    def select_graphic_rendition(self, *attributes, private=False):
        pass

    def report_device_status(self, *modes, private=False):
        pass


def draw(data):
    screen = Screen(80, 24)
    pyte.ByteStream(screen).feed(data)
    return "\n".join(screen.display)


@pytest.mark.parametrize(
    ("command", "leave"),
    [
        ("grep --color=always -E '11|98|$' data", ""),
        ("less -N '+/11|98' data", "q"),
        ("vim -u NONE -i NONE -n -N -c 'set number hlsearch' -c '/11\\|98' data", ":q\r"),
        (TMUX, "\r"),
    ],
    ids=["grep", "less", "vim", "tmux"],
)
def test_the_screen_keeps_its_layout(run, tmp_path, command, leave):
    (tmp_path / "data").write_text(TEXT, encoding="utf-8")
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "xterm", "LANG": "C.UTF-8"}
    with pexpect.spawn(command, cwd=tmp_path, env=environment, timeout=30) as child:
        try:
            data = b""
            while "last 11 line" not in draw(data):
                data += child.read_nonblocking(65536, 30)
        finally:
            if leave:
                child.send(leave)
            child.expect(pexpect.EOF)
    expected = draw(data)
    for value in VALUES:
        assert value in expected
        expected = expected.replace(value, "*" * len(value))
    shown, stored, _ = run([data])
    assert draw(shown) == draw(stored) == expected


def assert_hidden(masker, name, width, database=""):
    steps = screens.capture(screens.PROGRAMS[name], width, database)
    assert len(screens.whole(screens.screens(steps, width))) >= 3
    for output in screens.masked(masker, steps, width):
        drawn = screens.screens(output, width)
        assert screens.whole(drawn) | screens.mostly(drawn) == set()


@pytest.mark.sample(8)
@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("name", [name for name in screens.PROGRAMS if "psql" not in name])
def test_no_value_can_be_read_across_a_margin(masker, name, width):
    assert_hidden(masker, name, width)


@pytest.mark.sample(4)
@pytest.mark.parametrize("name", [name for name in screens.PROGRAMS if "psql" in name])
def test_no_value_can_be_read_in_wrapped_cells(masker, postgres, name):
    assert_hidden(masker, name, 40, postgres.maintenance.dsn())
