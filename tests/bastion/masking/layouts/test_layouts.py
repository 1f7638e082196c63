import re

import pytest

from bastion.masking import KINDS, MaskPlan
from tests.bastion.masking.layouts.cases import NESTED, PAIRS, TABLES, UNTOUCHED

CASES = [*PAIRS, *NESTED, *TABLES, *UNTOUCHED]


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
