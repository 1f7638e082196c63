"""A value that an editor wraps or cuts can be read neither on the user's terminal nor in the replay."""

import orjson

from benchmarks.masking import screens
from tests.harness.sshd import PROMPT
from tests.harness.waiting import until

NARROW, WIDE = 53, 80


def test_vim_before_and_after_a_resize(bastion, routes, remote, mark):
    path = remote / "wrapped.csv"
    path.write_text("".join(f"{','.join(row)}\n" for row in screens.customers()[:6]))
    seen = {}
    for route in (routes.direct, routes.named):
        terminal = route.shell(width=WIDE, height=screens.HEIGHT)
        for width, options in ((WIDE, "number"), (NARROW, "nowrap")):
            terminal.resize(width, screens.HEIGHT)

            def is_resized(terminal=terminal, width=width):
                terminal.type("stty size\r")
                return b"%d %d" % (screens.HEIGHT, width) in terminal.expect(PROMPT)

            until(is_resized, "the new size")
            terminal.type(f"TERM=xterm vim -u NONE -i NONE -n -N -c 'set {options} ruler' {path}; : {mark}\r")
            drawn = terminal.expect("All")
            seen[route.name, width] = screens.screens([drawn], width)
            terminal.type(":q\r")
            terminal.expect(PROMPT)
        terminal.type("exit\r")
        terminal.wait()
    for width in (WIDE, NARROW):
        assert screens.mostly(seen["direct", width])
        assert "lorem ipsum" in seen["named", width][0][0]
        assert screens.whole(seen["named", width]) | screens.mostly(seen["named", width]) == set()

    [session] = until(lambda: [s for s in bastion.sessions("--search", mark) if s["ended"]], "the session")
    events = map(orjson.loads, bastion.audit("replay", session["id"], "--cast").splitlines()[1:])
    recorded = "".join(data for _, code, data in events if code == "o").encode().split(b"All")
    for width, output in zip((WIDE, NARROW), recorded, strict=False):
        replay = screens.screens([output], width)
        assert "lorem ipsum" in replay[0][0]
        assert screens.whole(replay) | screens.mostly(replay) == set()
