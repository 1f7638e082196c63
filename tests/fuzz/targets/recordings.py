import io

from recordings import cast
from recordings import statement_log as answer_files
from recordings.frames import Damaged, FrameDecoder, FrameEncoder
from recordings.sanitise import Sanitiser
from recordings.transcript import Transcript, transcribe
from tests.fuzz.target import cut, same_however_cut, target

_KEY = bytes(32)
_SCREENS = (
    b"$ ls\r\n\x1b[1;31ma\x1b[m\tb\b\x1b[2;3H\x1b[K\x1b[2@\x1b[3P\x1b[L\x1b[M\x1b[4h\x1b[3b\x1b7\x1b8\x1bM\x1bc",
    "\x1b[?1049h\x1b[2;5r\x1b[?6h\x1b[2S\x1b[T用é\u0301\x1b(0q\x1b[?1049l\x1b]0;\x07\x1b[?2004h# a\r\n\x9b1 q".encode(),
)


@target(seeds=_SCREENS)
def harmless(choice, data):
    def read(pieces):
        return "".join(map(Sanitiser().feed, pieces))

    shown = same_however_cut(read, choice, data.decode(errors="replace"))
    assert read([shown]) == shown, "what was let through is not let through again"


@target(seeds=_SCREENS)
def emulator(choice, data):
    events = [cast.CastEvent(0, "o", piece) for piece in cut(choice | 4, data.decode(errors="replace"))]
    if choice & 2:
        events.insert(len(events) // 2, cast.CastEvent(0, "r", f"{choice // 8}x{choice % 5}"))
    made = transcribe(cast.CastHeader(20, 6, 0), events, terminal=not choice & 1 or choice > 1)
    assert "\x1b" not in made.text
    assert not made.gaps, "the emulator raised"
    assert Transcript.from_json(made.to_json()) == made


@target(Damaged, seeds=[b"abc" * 40, b"\x89BSTREC\1" + bytes(60)])
def frames(choice, data):
    """Nothing that a fuzzer makes up will decrypt, so the input is also written, and then laid over its own file."""

    def read(file):
        with FrameDecoder(io.BytesIO(file), _KEY, "name") as decoder:
            return decoder.read(), decoder.is_plain

    encoder = FrameEncoder(_KEY, "name")
    file = b"".join(encoder.frame(piece, compress=bool(choice & 1)) for piece in (data[:40], data[40:]) if piece)
    assert read(file)[0] == data
    plain, unencrypted = read(file[:choice] + data[:4] + file[choice + 4 :] if choice & 2 else data)
    assert unencrypted or data.startswith(plain)


@target(
    cast.BadCast,
    seeds=[
        b'{"version":2,"width":80,"height":24,"timestamp":1,"env":{"TERM":"xterm"},"command":"ls","title":"t"}\n'
        b'[0.5,"o","a\\u001b[m\\r\\n"]\n[1,"r","100x30"]\n[2,"m","mark"]\n'
    ],
)
def casts(choice, data):
    header, events = cast.join([lambda: io.BytesIO(data)] * (1 + choice % 2))
    assert b"\x1b" not in b"".join(cast.dump(header, events))
    transcribe(*cast.read(io.BytesIO(data)), terminal=bool(choice & 2)).to_json()


@target(
    cast.BadCast,
    seeds=[
        b'{"version":1,"format":"answers"}\n{"step":1,"time":0,"statement":"call $1","arguments":["a"],"policy":"p"}\n'
        b'{"step":1,"time":0,"columns":["a","b"]}\n{"step":1,"time":0,"rows":[["1",null]]}\n'
        b'{"step":1,"time":0,"cut":1}\n'
        b'{"step":2,"time":1,"body":"a\\tb\\n","as":"sent"}\n{"step":1,"time":1,"end":"SELECT 1"}\n'
        b'{"step":3,"time":2,"statement":"drop","policy":"p","refused":"no"}\n'
    ],
)
def answers(choice, data):
    made = answer_files.transcribe(io.BytesIO(data))
    assert "\x1b" not in made.text
    made.to_json()
