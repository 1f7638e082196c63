import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import phonenumbers
import pytest
from faker import Faker
from stdnum import luhn
from stdnum.br import cpf

from bastion.masking import MaskPlan
from tests.bastion.masking.samples import CASES


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_cases(masker, run, case):
    text = re.sub("[«»‹›]", "", case)
    assert masker.redact(text) == re.sub(
        "«(.*?)»", lambda value: re.sub("[^\r\n]", "*", value[1]), case.replace("‹", "«").replace("›", "»"), flags=re.S
    )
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
    masker = engine.masker(MaskPlan(frozenset({"cpf"}), reveal=frozenset({"cpf"})))
    assert masker.redact("52998224725 a@example.com") == "*********** a@example.com"


def test_an_unknown_kind_is_refused(engine):
    with pytest.raises(ValueError, match="no detector for cfp"):
        engine.masker(MaskPlan(frozenset({"cfp"})))


def test_threads_share_a_masker(masker):
    text = json.dumps(["52998224725"] * 2000)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(masker.redact, [text] * 40)) == {text.replace("52998224725", "*" * 11)}


def test_a_table_of_small_numbers_is_not_parsed_as_phones(masker, monkeypatch):
    parsed = []
    parse = phonenumbers.parse
    monkeypatch.setattr(phonenumbers, "parse", lambda *arguments: parsed.append(arguments) or parse(*arguments))
    assert masker.redact("1 " * 500 + ", 01 42 68 53 00") == "1 " * 500 + ", " + "*" * 14
    assert len(parsed) < 5
