"""The compiled loops against their plain form, and against what they stand for."""

import hashlib
import hmac
import random

from bastion.audit.subjects import HashedSubjects, SubjectCollector, SubjectHasher
from protocols.transport.packed import BETWEEN, NULL, PackedCells
from tests.harness.compiled import both_forms, outcome


def test_hashes_are_kept_once_and_in_order():
    dice = random.Random(1)
    for _ in range(100):
        # Some crowd into the first or the last slots.
        pool = [
            (dice.choice([b"", b"", b"\0\0\0", b"\xff\xff\xff", bytes(8)]) + dice.randbytes(8))[:8] for _ in range(200)
        ]
        sets, given = [form.SortedHashes() for form in both_forms("bastion.audit.hashing")], set()
        for _ in range(5):
            given.update(batch := dice.choices(pool, k=dice.choice([0, 1, 3, 80])))
            for each in sets:
                each.update(b"".join(batch))
                assert (len(each), each.joined()) == (len(given), b"".join(sorted(given)))
    assert [outcome(each.update, bytes(801))[0] for each in sets] == ["ValueError"] * 2


def test_the_compiled_form_reads_values_as_the_plain_one():
    dice, keyed = random.Random(2), hashlib.blake2b(b"key", digest_size=8)
    for _ in range(300):
        values = [bytes(dice.choices(b"0001a@\xff", k=dice.randrange(6))) for _ in range(dice.randrange(4))]
        for form in both_forms("bastion.audit.hashing"):
            assert form.usable([None, *values], 4) == [value for value in values if 0 < len(value) < 5]
            assert form.all_contain(values, 64) == all(b"@" in value for value in values)
            assert form.without_zeros(values) == [b"%d" % int(each) if each.isdigit() else each for each in values]
            assert form.has_any(b"".join(values), b"a\xff") == bool({*b"".join(values)} & {97, 255})
            hashes = (hashlib.blake2b(b"key" + value, digest_size=8).digest() for value in values)
            assert form.digests(keyed, values) == b"".join(hashes)


def test_hashes_from_a_thread_are_those_of_the_loop():
    hasher, values = SubjectHasher(b"key"), [None, b"a%40b.com", *(b"%d@b.com" % (n % 1500) for n in range(2500))]
    direct, indirect, hashed = SubjectCollector(hasher), SubjectCollector(hasher), HashedSubjects(hasher)
    for each in (direct, hashed):
        each.add("returned", "email", values)
        each.unattributed()
    for part in hashed.parts:
        indirect.add_hashes(*part)
    assert len(direct) == 1501 and indirect.take() == direct.take()


def test_a_column_is_hashed_as_its_values_are_one_by_one():
    dice, hasher = random.Random(3), SubjectHasher(b"key")
    odd = [None, b"", b"--", b"0", b" A@b.c", b"7", b"a@B", b"9" * 320, b"9" * 321, b"-" * 320 + b"1"]
    for _ in range(300):
        usual = dice.choice([b"Ana%d@b.com", b"00%d.1-2", b"Key %d"])
        cells = [dice.choice(odd) if dice.random() < 0.1 else usual % row for row in range(12)]
        sizes = [-1 if cell is None else len(cell) for cell in cells]
        packed = PackedCells(BETWEEN.join(NULL if each is None else each for each in cells), 12, min(sizes), max(sizes))
        hashes = b"".join(hasher(cell) for cell in cells if cell and len(cell) <= 320)
        assert hasher.of_plain(packed) == hasher.of_plain(cells) == hashes


def test_a_batch_gets_the_hashes_that_hashlib_gives():
    dice, hasher, key = random.Random(4), SubjectHasher(b"key"), hmac.digest(b"key", b"subjects", "sha256")
    for _ in range(150):
        alphabet = dice.choice([b"00 .-1", b"0@ Aa\t.", b"Zz[`{09\x1f\x7f", bytes(range(1, 128))])
        values = [bytes(dice.choices(alphabet, k=dice.choice([0, 1, 2, 3, 9, 95, 96]))) for _ in range(4)]
        for form in both_forms("bastion.audit.batch_hashing"):
            assert form.digests(key, BETWEEN.join(values), 0) == b"".join(map(hasher, values)), values
    for form in both_forms("bastion.audit.batch_hashing"):
        assert outcome(form.digests, key, b"a\0" + b"b" * 97, 0)[0] == "ValueError"


def test_no_hash_is_lost_while_a_thread_makes_them():
    dice, hasher = random.Random(5), SubjectHasher(b"key")
    collector, wanted, taken = SubjectCollector(hasher), set(), []
    for batch in range(60):
        field = dice.choice(["email", "cpf"])
        values = [b"User%d@example.com" % dice.randrange(10**6) for _ in range(dice.choice([3, 64, 2000]))]
        values += dice.choice([[], [], [], [None], [b"a" * 97], [b"a%40b.c"], [b"a\0b"], ["é@b.c".encode()]])
        collector.add("returned", field, values)
        assert collector
        wanted |= {(field, hasher.of_field(field, [value])) for value in values if value}
        taken += collector.take(waits=False) if batch % 7 == 0 else []
    taken += collector.take()
    assert not collector
    assert {(part.field, part.hashes[at : at + 8]) for part in taken for at in range(0, len(part.hashes), 8)} == wanted
