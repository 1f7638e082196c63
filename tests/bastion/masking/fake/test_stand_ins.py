"""Seeded properties of stand-ins: valid, unique, repeatable, and never the value itself."""

import ipaddress
import random
import re
import string
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal
from xml.parsers import expat

import pytest
from stdnum import iban, luhn
from stdnum.br import cnpj, cpf

from bastion.masking.detectors import lexicon
from bastion.masking.fake.cells import CellFaker
from bastion.masking.fake.ff1 import FF1, Aes
from bastion.masking.fake.permutation import Permutations
from bastion.masking.fake.shown import MOST_WORDS, ShownStandIns
from bastion.masking.fake.stand_ins import StandIns
from protocols.contract import ValueType

STAND_INS = StandIns(b"one key")
NIST_KEY = bytes.fromhex("2B7E151628AED2A6ABF7158809CF4F3C")


def made(kind, values):
    """The stand-ins of distinct values, which must be distinct too, as long as their values, and not those."""
    pairs = {value: STAND_INS.text(kind, value) for value in values}
    assert len(set(pairs.values())) == len(pairs)
    assert [(real, fake) for real, fake in pairs.items() if real == fake or len(real) != len(fake)] == []
    return pairs


def cell(sort, value, **rest):
    return CellFaker(STAND_INS, "kind", ValueType(sort, **rest), bytes)(value.encode()).decode()


def some(alphabet, length, rng):
    return "".join(rng.choices(alphabet, k=length))


def completed(body, is_valid, count):
    return next(whole for n in range(10**count) if is_valid(whole := f"{body}{n:0{count}}"))


@pytest.mark.parametrize(
    ("tweak", "radix", "plain", "cipher"),
    [
        ("", 10, "0123456789", "2433477484"),
        ("39383736353433323130", 10, "0123456789", "6124200773"),
        ("3737373770717273373737", 36, "0123456789abcdefghi", "a9tv40mll9kdu509eum"),
    ],
)
def test_the_cipher_gives_the_samples_of_its_standard(tweak, radix, plain, cipher):
    ff1 = FF1(Aes(NIST_KEY), bytes.fromhex(tweak), radix, len(plain))
    assert ff1.encrypt(int(plain, radix)) == int(cipher, radix)
    assert ff1.decrypt(int(cipher, radix)) == int(plain, radix)


@pytest.mark.parametrize("size", [2, 9, 256, 257, 700])
def test_a_range_is_permuted_with_no_fixed_point(size):
    images = [Permutations(b"k").index("t", index, size) for index in range(size)]
    assert sorted(images) == list(range(size)) and all(map(int.__ne__, images, range(size)))


def test_the_key_and_the_kind_choose_the_mapping():
    value = "zuleica quaresma"
    assert StandIns(b"one key").text("a", value) == STAND_INS.text("a", value)
    assert len({STAND_INS.text("a", value), STAND_INS.text("b", value), StandIns(b"other").text("a", value)}) == 3


def test_check_digits_are_right_in_every_spelling():
    rng = random.Random(1)
    cpfs = [completed(some(string.digits, 9, rng), cpf.is_valid, 2) for _ in range(60)] + ["00123456797"]
    for real, fake in made("cpf", cpfs).items():
        assert cpf.is_valid(fake) and STAND_INS.text("cpf", cpf.format(real)) == cpf.format(fake)
        assert int(STAND_INS.text("cpf", str(int(real)))) == int(fake)
    cnpjs = [completed(some(string.digits + "AB" * (n % 2), 12, rng), cnpj.is_valid, 2) for n in range(40)]
    assert all(map(cnpj.is_valid, made("cnpj", [*cnpjs, "00.000.000/0001-91"]).values()))
    cards = [completed(rng.choice(["41", "55"]) + some(string.digits, 13, rng), luhn.is_valid, 1) for _ in range(60)]
    assert all(map(luhn.is_valid, made("card", [*cards, "378282246310005"]).values()))
    for fake in made("iban", ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000"]).values():
        assert iban.is_valid(fake, check_country=False)


def test_a_number_with_wrong_check_digits_never_gets_a_right_one():
    wrong = [each for n in range(52998224000, 52998224400) if not cpf.is_valid(each := str(n))]
    assert not any(map(cpf.is_valid, made("cpf", wrong).values()))


def test_an_address_is_valid_and_reaches_nobody():
    rng = random.Random(2)
    domains = ["b.co", "x.com", "acme.com", "example.com.br", "a" * 60 + "." + "b" * 40 + ".org"]
    addresses = [f"{some('abc1', rng.randint(1, 4), rng)}@{rng.choice(domains)}" for _ in range(500)]
    for real, fake in made("email", addresses).items():
        assert re.fullmatch(r"[a-z0-9]+@([a-z]{1,63}\.)+(test|aa|zz|q[m-z]|x[a-z])", fake)
        assert STAND_INS.text("email", real.upper()) == fake.upper()


def test_names_are_names_and_differ_under_any_collation():
    rng = random.Random(3)
    given, family = ["Ana", "José", "Maria", "João", "Li", "Xqzt"], ["Souza", "Gonçalves", "O'Neil", "Müller", "da Luz"]
    pairs = made("name", [f"{a} {b} {some('aeb', 3, rng)}" for a in given for b in family for _ in range(6)])
    assert len({lexicon.folded(fake) for fake in pairs.values()}) == len(pairs)
    for real, fake in pairs.items():
        assert lexicon.folded(STAND_INS.text("name", real.upper().replace("É", "E"))) == lexicon.folded(fake)
    first, last = STAND_INS.text("name", "Maria Souza").split()
    assert (
        first.istitle() and "g" in lexicon.marks(first.lower()).lower() and "f" in lexicon.marks(last.lower()).lower()
    )
    made("name", ["José", "Jose", "JOSE", "jose", "Иван Петров", "山田太郎", "김민수", "Ødegård", "İpek", "Straße"])


def test_one_known_name_tells_nothing_of_another_that_shares_a_word():
    fakes = made("name", [f"Maria {family}" for family in ("Souza", "Silva", "Costa", "Rocha")]).values()
    assert len({fake.split()[0] for fake in fakes}) == 4


@pytest.mark.parametrize("kind", ["cpf", "name", "email", "secret", "code"])
def test_any_texts_stay_distinct(kind):
    rng = random.Random(4)
    texts = {some("019.-aZ é", rng.randint(1, 4), rng) for _ in range(1200)}
    texts |= {some("ab1 \n'\"\\ßЖ語😀", rng.choice([20, 250, 400]), rng) for _ in range(20)}
    # Accents that have no letter to go on are the one thing that is lost.
    fakes = {text: STAND_INS.text(kind, text) for text in texts if "é" not in text or len(text) > 1}
    plain = [fake for text, fake in fakes.items() if "é" not in text]
    assert len(set(plain)) == len(plain) and all(len(text) == len(fake) for text, fake in fakes.items())


def test_a_number_fits_every_type_that_its_value_fits():
    rng = random.Random(5)
    limits = [1 << bits for bits in (7, 8, 15, 16, 23, 24, 31, 32, 63, 64)]
    values = {sign * (limit + step) for limit in limits for step in (-2, -1, 0, 1) for sign in (1, -1)}
    for real, fake in made("salary", map(str, values | set(range(1, 300)))).items():
        for limit in limits:
            assert (0 <= int(real) < limit) <= (0 <= int(fake) < limit)
            assert limit.bit_length() % 8 or (-limit <= int(real) < limit) <= (-limit <= int(fake) < limit)
    for real, fake in made("salary", (f"{rng.uniform(-99, 99):.2f}" for _ in range(300))).items():
        assert Decimal(cell("number", real)) == Decimal(cell("number", real + "00"))
        assert re.sub(r"\d", "0", real) == re.sub(r"\d", "0", fake)


def test_dates_are_dates_in_every_spelling():
    days = [date(1969, 12, 1) + timedelta(n) for n in range(100)] + [date(1984, 2, 29), date(2038, 1, 18), date.max]
    for real, fake in made("kind", map(date.isoformat, days)).items():
        assert (date.fromisoformat(fake).year >= 1970) == (real >= "1970")
        assert cell("date", f"{real} 00:00:00") == f"{fake} 00:00:00"
    assert cell("date", "1984-02-29 23:30:00.25-03") == cell("date", "1984-03-01 02:30:00.25+00")
    assert datetime.strptime(STAND_INS.text("birthdate", "12/25/1980") + "Z", "%m/%d/%Y%z")
    assert datetime.strptime(STAND_INS.text("birthdate", "25/12/1980") + "Z", "%d/%m/%Y%z")


def test_other_types_stay_valid():
    real = "f47ac10b-58cc-4372-a567-0e02b2c3d479"
    assert uuid.UUID(cell("uuid", real)).version == 4 and cell("uuid", real) != real
    assert sorted(cell("enum", each, labels=("a", "b", "c")) for each in "abc") == ["a", "b", "c"]
    assert {cell("boolean", "t"), cell("boolean", "f")} == {"f"}
    assert ipaddress.ip_network(cell("network", "10.1.0.0/16")).prefixlen == 16
    assert re.fullmatch(r"\\x[0-9a-f]{6}", cell("bytea", r"\x00ff10"))
    ana, null = cell("text", "ana b"), cell("text", "NULL")
    assert cell("text", '[0:1][1:2]={{"ana b",NULL},{"NULL",""}}', is_array=True) == (
        f'[0:1][1:2]={{{{"{ana}",NULL}},{{{null},""}}}}'
    )


@pytest.mark.parametrize(
    "inner",
    [
        "<![CDATA[Write to <zuleica> or <zuleica@home.com> & wait]]>",
        "<!-- <zuleica a='b'> -->",
        "<?note zuleica?>",
        """<to who="zuleica > odete" cc='zuleica "z"'/>""",
    ],
)
def test_no_part_of_xml_passes_for_a_name(inner):
    shown = cell("markup", f'<?xml version="1.0"?><a xmlns="urn:x">{inner}<b/></a>')
    assert "zuleica" not in shown and expat.ParserCreate().Parse(shown, True) and shown.endswith("<b/></a>")


def test_past_the_limit_a_column_is_noted_in_place_of_its_words():
    shown = ShownStandIns()
    shown.note(["note"], b"CPF 394.889.065-02 paid 7.50", b"CPF 529.982.247-25 paid 1.25")
    assert shown.take() == ({"note": True}, {b"39488906502", b"75"})
    for number in range(2 * MOST_WORDS):
        shown.note(["name"], b"w%d" % number)
    columns, words = shown.take()
    assert columns == {"name": False} and len(words) < MOST_WORDS
