import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from faker import Faker
from stdnum import luhn
from stdnum.br import cpf

from bastion.masking import Plan

# Each value that must be masked is between « and ».
CASES = [
    "«529.982.247-25»",
    "«52998224725», «529982247-25», «529 982 247 25», «529.982.247/25», «529.982.247.25»",
    "1,«52998224725»,«52998224725»,2",
    "It is «52998224725».",
    "doc«529.982.247-25»x",
    "CPF«52998224725» scan_«52998224725».pdf",
    r'"a\n«52998224725»" ?q%3D«52998224725»',
    "«52998224725».0",
    "529.982.247-26 529.982.247-15 00000000000",
    "a52998224725 52998224725f 152998224725 529982247251",
    "0.52998224725 52998224725.5 52998224725.01",
    "192.168.100.41",  # Its digits pass as a CPF.
    "«4111111111111111» «4111 1111 1111 1111» «4111-1111-1111-1111»",
    "«3782 822463 10005» «3782 8224 6310 005» «3056 930902 5904»",
    "2024 «4111 1111 1111 1111» 12/30",
    "«4111 1111 1111 1111» 123",
    "«4111 1111 1111 1111 110»",
    "4111111111111112 7111111111111114 411111111111116",
    "x4111111111111111 4111111111111111x 0.4111111111111111",
    "4111-1111-1111-1111-2222 2222-4111-1111-1111-1111",
    "«501800000009» 123e4567-e89b-12d3-a456-501800000009",
    "1700000000000 1700000000000004 2024-01-02T03:04:05.678901Z 10.0.0.1:5432",
    "<«ana.b+c@mail.example.com.br»>, to=«o'brien@example.org».",
    "'«ana@example.com»' b'«ana@example.com»' ...«ana@example.com»",
    "“«joão@exämple.com»”│«用户@例子.中国»│«иван@пример.рф» «a@example.xn--p1ai»",
    "«ana@example.com».json «ana@163.com»",
    "getty@tty1.service user@1000.service a@b.c.timer icon@2x.png",
    "root@web-1:~$ pkg@1.2.3-beta.rc root@10.0.0.1 a@node.ec2 @example.com '@example.com",
    "\udcff«ana@example.com»\udcff",
]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_cases(masker, run, case):
    text = re.sub("[«»]", "", case)
    assert masker.redact(text) == re.sub("«(.*?)»", lambda value: "*" * len(value[1]), case)
    data = text.encode(errors="surrogateescape")
    whole = run([data])
    assert whole == run([bytes([byte]) for byte in data])
    assert sum(whole[2].values()) == case.count("«")


def test_cpf_agrees_with_stdnum(masker):
    generator = random.Random(1)
    for _ in range(60):
        base = f"{generator.randrange(10**9):09}"
        numbers = [f"{base}{check:02}" for check in range(100)]
        expected = ["*" * 11 if cpf.is_valid(number) else number for number in numbers]
        assert masker.redact("\n".join(numbers)).split() == expected


def test_luhn_agrees_with_stdnum(masker):
    generator = random.Random(2)
    numbers = [f"4{generator.randrange(10**15):015}" for _ in range(3000)]
    expected = ["*" * 16 if luhn.is_valid(number) else number for number in numbers]
    assert masker.redact("\n".join(numbers)).split() == expected


@pytest.mark.parametrize("form", ["{}", '{{"v": "{}"}}', "a=1 v={} b=2", "(1, '{}')", "7,{},8", "| {} |"])
def test_generated_values_are_masked_whole(masker, form):
    fake = Faker("pt_BR")
    cards = Faker("en_US")
    fake.seed_instance(3)
    cards.seed_instance(3)
    for _ in range(150):
        issuer = fake.random_element(["visa13", "visa16", "visa19", "mastercard", "amex", "diners", "jcb16"])
        card = cards.credit_card_number(issuer)
        for value in (fake.cpf(), fake.ssn(), fake.email(), fake.company_email(), card):
            assert masker.redact(form.format(value)) == form.format("*" * len(value))


def test_only_the_plans_kinds_are_masked_and_revealing_does_not_reach_storage(engine):
    masker = engine.masker(Plan(frozenset({"cpf"}), reveal=frozenset({"cpf"})))
    assert masker.redact("52998224725 a@example.com") == "*********** a@example.com"


def test_an_unknown_kind_is_refused(engine):
    with pytest.raises(ValueError, match="no detector for cfp"):
        engine.masker(Plan(frozenset({"cfp"})))


def test_threads_share_a_masker(masker):
    text = json.dumps(["52998224725"] * 2000)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(masker.redact, [text] * 40)) == {text.replace("52998224725", "*" * 11)}
