import json
import random
import re
import tracemalloc

import pytest

from bastion.masking import KINDS, MaskPlan
from benchmarks.masking import layouts
from tests.bastion.masking.layouts.cases import NESTED, OTHERS, PAIRS, TABLES, UNTOUCHED
from tests.bastion.masking.secret_samples import SECRET_CASES

CASES = [*PAIRS, *NESTED, *TABLES, *OTHERS, *UNTOUCHED]


@pytest.fixture(scope="module")
def detecting(engine):
    return engine.masker(MaskPlan(KINDS))


def starred(case):
    return re.sub("[«‹](.*?)[»›]", lambda value: re.sub("[^\r\n]", "*", value[1]), case, flags=re.S)


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_cases(detecting, run, case):
    text = re.sub("[«»‹›]", "", case)
    assert detecting.redact(text) == starred(case)
    whole = run([text.encode()], masker=detecting)
    assert whole == run([bytes([byte]) for byte in text.encode()], masker=detecting)
    assert sum(whole[2].values()) == case.count("«")


@pytest.mark.sample(4)
@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_generated_people_are_masked_and_their_other_columns_are_not(detecting, layout):
    for _, records in layouts.tables(2, seed=5):
        assert layouts.readable(detecting, layout, records) == ([], 0)


@pytest.mark.sample(4)
@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_a_listed_key_is_masked_in_every_row(engine, layout):
    masker = engine.masker(MaskPlan(frozenset(), keys=frozenset({("health", "diag*s")})))
    records = [{"id": str(number), "Diagnoses": f"q{number} q, q", "plan": "zgold"} for number in range(300)]
    assert layouts.readable(masker, layout, records) == ([], 0)


def test_text_in_a_json_string_leaves_the_json_valid(detecting):
    dice = random.Random(1)
    for case in [*CASES, *SECRET_CASES, 'a?password=x1y" b', "password%3D%22abcdef"]:
        text = re.sub("[«»‹›]", "", case)
        for part in (text, text[: dice.randrange(len(text))]):
            assert json.loads(detecting.redact(json.dumps({"a": part, "b": 1})))["b"] == 1


NOISE = [*b"\n \r\n \" ' \\ , [ { } | \t \b <name> name: id,name".split(b" "), b" " * 300, b"\n\x1e\n", b"\xc3"]
NOISE += [b"x" * 700, b"Ab " * 350, b'""' * 300, b"\\" * 601, b"a," * 600]


@pytest.mark.sample(5)
@pytest.mark.parametrize("seed", range(10))
def test_cuts_change_nothing_in_damaged_layouts(run, seed):
    dice = random.Random(seed)
    for _ in range(25):
        data = b""
        for case in dice.sample(CASES, 2):
            text = re.sub("[«»‹›]", "", case).encode()
            at = dice.randrange(len(text))
            data += text[:at] + b"".join(dice.choices(NOISE, k=dice.randrange(3))) + text[at:] * dice.randrange(2)
        size = dice.choice((3, 17, 301))
        assert run([data[at : at + size] for at in range(0, len(data), size)]) == run([data]), data


@pytest.mark.parametrize(
    "form",
    [
        '{"diagnosis": "%s", "plan": "gold"}',
        "diagnosis: %s\nplan: gold\n",
        "<diagnosis>%s</diagnosis><plan>gold</plan>",
        'note,diagnosis,plan\n"LONG",%s,gold\n',
        'note,diagnosis,plan\nLONG,"%s",gold\n',
        "insert into t (note, diagnosis, plan) values ('LONG', '%s', 'gold');",
        '"allergies": ["%s"], "plan": "gold"',
    ],
)
def test_a_value_or_a_row_of_any_length_is_masked_whole(detecting, form):
    value, form = " ".join(["qq"] * 3000), form.replace("LONG", "z" * 5000)
    masked = detecting.redact(form % value)
    assert "q" not in masked and "gold" in masked and masked.count("z") == form.count("z")


def test_a_column_of_names_is_known_by_its_first_rows(detecting):
    masked = detecting.redact("n,name\n1,Maria da Silva\n2,John Smith\n3,Zyx Quorn\n")
    assert masked.endswith("\n3,*********\n")


@pytest.mark.sample(4)
@pytest.mark.parametrize(
    ("head", "flood"),
    [
        *((b"", unit) for unit in (b"first_name,", b"dob,n\n", b"password: ", b"<address>", b"create table t(dob,")),
        *((b"dob,n\n", unit) for unit in (b"1990-01-02,1\n", b",", b'"', b" ")),
        *((b"insert into t (dob) values ", unit) for unit in (b"('1990-01-02'),", b"(", b"'")),
        *((head, b"[") for head in (b'"allergies": ', b"diagnosis: |\n ")),
    ],
)
def test_endless_layouts_are_not_kept(detecting, head, flood):
    chunk, stream = flood * (2048 // len(flood)), detecting.stream(False)
    held = len(head + chunk) - len(stream.feed(head + chunk)[1])
    tracemalloc.start()
    try:
        for _ in range(10):
            held += len(chunk) - len(stream.feed(chunk)[1])
        kept = tracemalloc.get_traced_memory()[0]
        for _ in range(10):
            held += len(chunk) - len(stream.feed(chunk)[1])
        assert tracemalloc.get_traced_memory()[0] - kept < 20000
    finally:
        tracemalloc.stop()
    assert held < 4096
