"""Seeded properties of the write-back guard for streams: masks are known again, and nobody's own stars are."""

import asyncio
import random
import string

import pytest

from bastion.gate.write_back.upload import UploadGuard
from bastion.masking import KINDS, Engine, MaskPlan
from bastion.masking.fingerprints import MOST_BY_WORDS, LineFingerprinter, SentText, ShownMasks
from protocols.contract import Refused

SEEDS = range(40)
VALUES = ["529.982.247-25", "52998224725", "ana.lima@example.com", "joão@example.com", "4111 1111 1111 1111"]
FORMS = [
    "{key} = {value}",
    '"{key}": "{value}",',
    "{key},{value},{word}",
    "{value} {word}",
    "<{key}>{value}</{key}>",
    "{value}",
]
OWN = [
    "/" + "*" * 60,
    " * a comment *",
    "*/5 * * * * job",
    "**bold** and ***both***",
    "rm *.tmp",
    "x = a ** 2",
    "*" * 14 + " Note",
]


@pytest.fixture(scope="module")
def engine():
    return Engine(MaskPlan(KINDS))


class Memory:
    """A session's memory, with a set in place of the database."""

    def __init__(self, shown):
        self.kept = set().union(*shown.take())

    async def known(self, fingerprints):
        return [fingerprint for fingerprint in fingerprints if fingerprint in self.kept]

    def refused_line(self, pieces):
        async def send():
            upload = UploadGuard(self, "a file", lambda refusal: refusal)
            for piece in pieces:
                await upload.check(piece)
            await upload.check(b"", last=True)

        try:
            asyncio.run(send())
        except Refused as refusal:
            return int(str(refusal).split()[1]) - 1
        return None


def word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 10)))


def personal(rng):
    return rng.choice(FORMS).format(key=word(rng), word=word(rng), value=rng.choice(VALUES)).encode()


def innocent(rng, count):
    return [rng.choice([*OWN, f"{word(rng)} = {word(rng)}", ""]).encode() for _ in range(count)]


def cut(rng, data):
    longest, at = rng.choice([1, 7, 300, len(data)]), 0
    while at < len(data):
        yield data[at : (at := at + rng.randint(1, longest))]


def read(engine, rng, data):
    """What the user is shown, and what is remembered of it."""
    styles = frozenset((kind, rng.choice(["redact", "partial", "token"])) for kind in ("cpf", "email", "card"))
    stream, shown = (
        engine.masker(MaskPlan(frozenset({"cpf", "email", "card"}), styles=styles)).stream(False),
        ShownMasks(),
    )
    stream.fingerprint(shown)
    return b"".join(stream.feed(piece)[0] for piece in cut(rng, data)) + stream.close()[0], Memory(shown)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_masked_line_is_refused_however_either_way_is_cut(engine, seed):
    rng = random.Random(seed)
    lines = [*innocent(rng, 10), *(personal(rng) for _ in range(4))]
    rng.shuffle(lines)
    shown, memory = read(engine, rng, b"\n".join(lines))
    masked = [after for before, after in zip(lines, shown.split(b"\n"), strict=True) if after != before]
    assert len(masked) == 4
    for line in masked:
        before = innocent(rng, rng.randint(0, 5))
        ending = rng.choice([b"\n", b"\r\n"])
        sent = ending.join([*before, line, *innocent(rng, rng.randint(0, 2))])
        assert memory.refused_line(cut(rng, sent)) == len(before), line


@pytest.mark.parametrize("seed", SEEDS)
def test_own_stars_and_true_values_pass_however_they_are_cut(engine, seed):
    rng = random.Random(seed)
    lines = [*innocent(rng, 20), *(personal(rng) for _ in range(4))]
    rng.shuffle(lines)
    data = b"\n".join(lines)
    _, memory = read(engine, rng, data)
    assert memory.refused_line(cut(rng, data)) is None
    assert memory.refused_line([rng.randbytes(100_000)]) is None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mask_is_known_after_one_side_of_it_is_edited(engine, seed):
    rng = random.Random(seed)
    left, right = word(rng).encode(), word(rng).encode()
    shown, memory = read(engine, rng, b"%b = %b # %b\n" % (left, rng.choice(VALUES).encode(), right))
    for old in (left, right):
        assert memory.refused_line(cut(rng, shown.replace(old, b"edited"))) == 0


@pytest.mark.parametrize("seed", range(3))
def test_the_count_is_bounded_and_later_lines_are_still_refused(seed):
    rng, shown = random.Random(seed), ShownMasks()
    lines, masked = LineFingerprinter(shown), []
    for _ in range(3 * MOST_BY_WORDS):
        form = f"{word(rng)},%b,{word(rng)}\n".encode()
        masked.append(form % (b"*" * 14))
        lines.feed(form % b"529.982.247-25", masked[-1])
    memory = Memory(shown)
    assert len(memory.kept) < MOST_BY_WORDS + 10
    for line in (masked[0], *rng.sample(masked, 20), masked[-1]):
        assert not memory.kept.isdisjoint(each for each, _ in SentText(line).fingerprints({b"14"}))
        assert memory.refused_line(cut(rng, line)) == 0


@pytest.mark.parametrize("escape", [b"\\", b"\\\\"])
def test_a_mask_whose_stars_are_escaped_is_refused(engine, escape):
    shown, memory = read(engine, random.Random(0), b"owner 529.982.247-25 left")
    assert memory.refused_line([shown.replace(b"*", escape + b"*")]) == 0
