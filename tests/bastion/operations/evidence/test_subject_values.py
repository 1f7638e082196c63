"""However a person's values are typed or pasted, they are read as those values, or refused."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bastion.audit.subjects import SubjectHasher
from bastion.operations.errors import BadField
from bastion.operations.subject_values import read_values

INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff\u00ad\u200e\u202a\u202c"
DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"
WIDE = str.maketrans("0123456789.@", "\uff10\uff11\uff12\uff13\uff14\uff15\uff16\uff17\uff18\uff19\uff0e\uff20")
CPF_FRAMES = [
    "{}",
    "CPF {}",
    "cpf:{}",
    "CPF n\u00ba {}",
    "CPF/MF: {}",
    '"{}"',
    "\u201c{}\u201d",
    "({})",
    "{}.",
    "cpf={}",
]
ADDRESS_FRAMES = ["{}", "<{}>", "mailto:{}", "mailto:{}?subject=Oi", "E-mail: {}", "'{}'", "{}.", "email={}", "[{}]"]
BETWEEN = [" ", ",", ", ", ";", "; ", "\n", "\r\n", "\t", " and ", " e ", " | ", "\u00a0", "\uff0c", " / "]


def a_cpf(generator):
    digits = [int(digit) for digit in f"{generator.randrange(10**6, 10 ** generator.choice([8, 9])):09}"]
    for _ in range(2):
        digits.append(
            sum(digit * weight for digit, weight in zip(digits[::-1], range(2, 12), strict=False)) * 10 % 11 % 10
        )
    return "".join(map(str, digits))


def grouped(digits, dot=".", dash="-"):
    return f"{digits[:-8]}{dot}{digits[-8:-5]}{dot}{digits[-5:-2]}{dash}{digits[-2:]}"


def a_value(generator):
    """As it should be read, and as someone gave it."""
    match generator.randrange(3):
        case 0:
            digits, dash = a_cpf(generator), generator.choice(DASHES)
            spellings = [digits, digits.lstrip("0"), grouped(digits, ".", dash), grouped(digits, "", dash)]
            spellings += [grouped(digits, " ", " "), grouped(digits, ".", f" {dash} "), grouped(digits.lstrip("0"))]
            value, typed = f"CPF {grouped(digits)}", generator.choice(CPF_FRAMES).format(generator.choice(spellings))
        case 1:
            name = generator.choice(["ana", "o'neil", "jo\u00e3o.s", "id", "cpf", "a+b", "52998224725", "e-mail"])
            address = f"{name}@example{generator.randrange(1000)}.com.br"
            typed = generator.choice(ADDRESS_FRAMES).format(generator.choice([address, address.upper()]))
            value = f"e-mail address {address}"
        case _:
            text = generator.choice(["C-{}", "{}x", "u_{}"]).format(generator.randrange(10**6))
            value, typed = f"id {text}", generator.choice(["{}", "id {}", "#{}", "customers.id={}"]).format(text)
    at = generator.randrange(len(typed) + 1)
    typed = typed[:at] + generator.choice(["", *INVISIBLE]) + typed[at:]
    return value, typed.translate(WIDE) if generator.random() < 0.2 else typed


def read(typed):
    return [value for value in read_values(typed) if not value.spare]


@pytest.mark.slow
def test_no_spelling_or_separator_changes_or_drops_a_value():
    generator = random.Random(1)
    for _ in range(2000):
        expected, typed = zip(*(a_value(generator) for _ in range(generator.randint(1, 4))), strict=True)
        text = "".join(each + generator.choice(BETWEEN) for each in typed[:-1]) + typed[-1]
        values = read(text)
        assert set(map(str, values)) == set(expected) and not any(value.fault for value in values), text
        assert read(", ".join(value.text for value in values)) == values


def test_one_wrong_digit_is_never_read_as_a_good_value():
    generator = random.Random(2)
    for _ in range(300):
        digits = a_cpf(generator)
        wrong = f"{digits[:10]}{(int(digits[10]) + generator.randint(1, 9)) % 10}"
        spelt = generator.choice([wrong, grouped(wrong), grouped(wrong, " ", " "), grouped(wrong, "", "\u2013")])
        (value,) = read(generator.choice(CPF_FRAMES).format(spelt))
        assert "check digits are wrong" in value.fault


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("529.982.247-2", "has 10 digits"),
        ("CPF 529982247255", "has 12 digits"),
        ("529.982.247-2S", "a letter in place of a digit"),
        ("***.982.247-**", "is masked"),
        ("ana@example", "not a whole e-mail address"),
        ("@example.com", "not a whole e-mail address"),
        ("5.29982E+10", "spreadsheet"),
        ("Jo\u00e3o d'\u00c1vila", "looks like a name"),
    ],
)
def test_a_fault_is_named(typed, cause):
    (value,) = read(typed)
    assert cause in value.fault


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("7001 7002", ["id 7001", "id 7002"]),
        ("4711 529 982 247 25", ["id 4711", "CPF 529.982.247-25"]),
        ("52998224725.0", ["CPF 529.982.247-25"]),
        ("529,982,247-25", ["CPF 529.982.247-25"]),
        ('{"cpf":"529.982.247-25"}', ["CPF 529.982.247-25"]),
        ("52998224725/11144477735", ["CPF 529.982.247-25", "CPF 111.444.777-35"]),
        ("ana%40example.com", ["e-mail address ana@example.com"]),
        ("id 52998224726", ["id 52998224726"]),
        ("0f8fad5b-d9cb-469f-a165-70867728950e", ["id 0f8fad5b-d9cb-469f-a165-70867728950e"]),
    ],
)
def test_readings(typed, expected):
    assert [(str(value), value.fault) for value in read(typed)] == [(each, None) for each in expected]


@settings(derandomize=True, max_examples=300)
@given(
    st.text(
        st.one_of(st.sampled_from("0159.-@ <>;:aZ\u2013\u200b"), st.characters(exclude_characters=",")), max_size=30
    )
)
def test_whatever_was_hashed_as_it_stands_is_still_sought(typed):
    hasher = SubjectHasher(b"one")
    try:
        values = read_values(typed)
    except BadField:
        return
    assert hasher(typed.encode(errors="replace")) in [hasher(each.text.encode(errors="replace")) for each in values]
