import functools
import re

from bastion.masking import Engine, MaskPlan
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_stream import JsonStream
from protocols.contract import FieldMasks, JsonLayout, Malformed
from tests.fuzz.target import same_however_cut, target


@functools.cache
def _masker():
    plan = MaskPlan(frozenset({"cpf", "card", "email"}))
    return Engine(plan).masker(plan)


def json_masker():
    return JsonStream(_masker(), _masker(), KeyPaths(FieldMasks((("customers.name", "name"),)), JsonLayout()))


@target(
    Malformed,
    seeds=[
        b'{"customers": [{"name": "Ana \\u00e9\\ud83d", "cpf": 52998224725, "v": [0.5, 1.5, NaN]}], "a@b.com": null}\n',
        b'\x1e["{\\"customers\\": {\\"name\\": \\"529.982.247-25", true, -1e5] "4111 1111 1111 1111"',
    ],
)
def json_stream(choice, data):
    def read(pieces):
        stream = json_masker()
        masked = [*map(stream.feed, pieces), stream.feed(b"", last=True)]
        return b"".join(piece.shown for piece in masked), b"".join(piece.stored for piece in masked)

    # No more than this of a number is waited for, so a longer one passes only if it comes in one piece.
    if not re.search(rb"[-+.0-9]{1000}", data):
        same_however_cut(read, choice, data, Malformed)


@target(
    seeds=[
        b"cpf 529.\x1b[01;31m982\x1b[m\x0f.247-2x\b \b5\r\n4111\x1b[C1111 1111 1111 \x1b]0;ana@example.com\x07",
        "用户é@例子.中国 529.98".encode() + b"\x1b[K\x1b[1;24r\x1b[23;12H\x1b[1;23r\x1b[23;1H\n\x1b[21;12H2.247-25",
    ]
)
def terminal_stream(choice, data):
    def read(pieces):
        stream = _masker().stream(not choice & 1)
        shown, stored = zip(*[*map(stream.feed, pieces), stream.close()], strict=True)
        return b"".join(shown), b"".join(stored), stream.counts

    same_however_cut(read, choice, data)
